"""Writing a model's values into a block's gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.buffers import addresses
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.reconstruct import Matricised
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.stopwatch import counts_as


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
    from parcpd.kernels.loops.gaps import gap_kernel

    kernel, right = gap_kernel(cpu.host(), block.dtype.name), np.ascontiguousarray(model.right.T)

    def run(part: slice) -> Array:
        sums = np.array([0, 0, scale], np.float64)
        arrays = flat, positions[part], model.left, right, sums
        kernel(*addresses(*arrays), part.stop - part.start, *right.shape)
        return sums[:2]

    return np.sum(in_parts(run, len(positions), 16 * len(positions)), axis=0)
