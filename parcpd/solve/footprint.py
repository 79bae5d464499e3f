"""The memory that a fit needs."""

from __future__ import annotations

import math

from parcpd.kernels.plan import plan_passes
from parcpd.partition import largest_block
from parcpd.tensor.dense import Tensor


def fit_bytes(tensor: Tensor, rank: int) -> float:
    """On the process with the largest block, the block included."""
    block, itemsize = largest_block(tensor.shape, tensor.grid), tensor.dtype.itemsize
    squares = 8 * rank**2 * (3 * tensor.ndim + 6)
    factors = 8 * rank * (3 * sum(block) + 3 * sum(tensor.shape))
    if squares > 1e18:  # past any machine, and past the cost model's floats
        return squares
    passes = plan_passes(block, not tensor.block.flags.c_contiguous, itemsize, rank, True)
    return math.prod(block) * itemsize + max(p.work_bytes for p in passes) + squares + factors
