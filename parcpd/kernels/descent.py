"""Non-negative least squares for many rows at once, by compiled coordinate descent."""

from __future__ import annotations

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
    from parcpd.kernels.loops import descent_kernel  # imports LLVM

    kernel = descent_kernel(cpu.host(), Z.ndim == 3)
    kernel(
        *(array.ctypes.data for array in (z, step, m, a)), rows, rank, min(20, max(6, 200 // rank))
    )
    return np.ascontiguousarray(a.T)
