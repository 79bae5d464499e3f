"""Non-negative least squares for many rows at once, by compiled coordinate descent."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from parcpd.kernels import cpu
from parcpd.model import Array


def descend(Z: Array, M: Array, start: Array) -> Array:
    """Rows a >= 0 that lower a @ Z @ a / 2 - a @ m, from `start`. Z may have a matrix per row.

    The number of rounds is fixed, so that a row's result does not depend on its neighbours.
    """
    rows, rank = M.shape
    diagonal = np.diagonal(Z, axis1=-2, axis2=-1)
    # A coordinate that the data do not determine stays where it is.
    determined = diagonal > 1e-14 * diagonal.max(axis=-1, keepdims=True) + 1e-200
    steps = determined / np.where(determined, diagonal, 1)
    z, step, m, a = (np.array(array.T, order="C") for array in (Z, steps, M, start))
    kernel = _kernel(cpu.host(), Z.ndim == 3)
    kernel(
        *(array.ctypes.data for array in (z, step, m, a)), rows, rank, min(20, max(6, 200 // rank))
    )
    return np.ascontiguousarray(a.T)


@cache
def _kernel(host: cpu.Cpu, system_per_row: bool) -> Callable[..., None]:
    """Each vector lane takes one row, so rows run fastest in every array."""
    from parcpd.kernels.jit import Int, Kernel, Pointer, Value  # imports LLVM

    k = Kernel(host, "float64", ["float64"] * 4, 3)
    z, step, m, a = k.arrays
    rows, rank, rounds = k.integers
    with k.loop(0, rows, k.lanes) as i:
        mask = k.first_lanes(rows - i)

        def of_system(array: Pointer, index: Int) -> Value:
            if system_per_row:
                return k.load(array + index * rows + i, mask)
            return k.broadcast(array + index)

        with k.loop(0, rounds), k.loop(0, rank) as r:
            total, place = k.accumulator(), a + r * rows + i
            with k.loop(0, rank) as s:
                k.add_product(total, of_system(z, r * rank + s), k.load(a + s * rows + i, mask))
            slope = k.builder.fsub(k.builder.load(total), k.load(m + r * rows + i, mask))
            new = k.builder.fsub(k.load(place, mask), k.builder.fmul(slope, of_system(step, r)))
            k.store(
                place, k.builder.select(k.builder.fcmp_ordered(">", new, k.zero), new, k.zero), mask
            )
    return k.compile()
