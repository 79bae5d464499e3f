"""Writing a model's values into a block's gaps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.reconstruct import Matricised
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.stopwatch import counts_as

GAPS_AHEAD = 24


@counts_as("contraction")
def fill_gaps(
    block: Array, positions: Array, weights: Array, factors: Sequence[Array], scale: float
) -> Array:
    """Set the entries at flat `positions` to the model's.

    Returns the sums of the squares of the new values and of their changes, each times `scale`.
    """
    if len(positions) == 0:
        return np.zeros(2)
    model = Matricised(block, weights, factors)
    flat = model.view(block).reshape(-1)
    if not worth_compiling(block.size):
        values = (model.left @ model.right).reshape(-1)[positions]
        changes = (values - flat[positions]) * scale
        flat[positions] = values
        values *= scale
        return np.array([values @ values, changes @ changes])
    kernel, right = _kernel(cpu.host(), block.dtype.name), np.ascontiguousarray(model.right.T)

    def run(part: slice) -> Array:
        sums = np.array([0, 0, scale], np.float64)
        arrays = flat, positions[part], model.left, right, sums
        kernel(*(array.ctypes.data for array in arrays), part.stop - part.start, *right.shape)
        return sums[:2]

    return np.sum(in_parts(run, len(positions), 16 * len(positions)), axis=0)


@cache
def _kernel(host: cpu.Cpu, stored: str) -> Callable[..., None]:
    from parcpd.kernels.jit import Kernel  # imports LLVM

    k = Kernel(host, "float64", [stored, "int64", "float64", "float64", "float64"], 3)
    x, positions, left, right, sums = k.arrays
    count, columns, rank = k.integers
    scale, totals = k.load_one(sums + 2), [k.accumulator(), k.accumulator()]
    with k.loop(0, count) as gap:
        k.prefetch(x + k.load_index(positions + (gap + GAPS_AHEAD).at_most(count - 1)))
        position, products = k.load_index(positions + gap), k.accumulator()
        row, column = left + position // columns * rank, right + position % columns * rank
        with k.loop(0, rank, k.lanes) as r:
            mask = k.first_lanes(rank - r)
            k.add_product(products, k.load(row + r, mask), k.load(column + r, mask))
        value = k.lane_sum(k.builder.load(products))
        change = k.builder.fsub(value, k.load_one(x + position))
        for total, term in zip(totals, (value, change), strict=True):
            scaled = k.repeat(k.builder.fmul(term, scale), k.lanes)
            k.add_product(total, scaled, scaled)
        k.store_one(x + position, value)
    for index, total in enumerate(totals):
        k.store_one(sums + index, k.first_lane(k.builder.load(total)))
    return k.compile()
