"""The time and memory that a fit needs, by the kernels' cost model."""

from __future__ import annotations

import math
from functools import lru_cache

from parcpd.kernels.plan import plan_passes
from parcpd.partition import Shape, largest_block

SECONDS_PER_UPDATE = 25e-6  # Python's share
SECONDS_PER_SMALL_FLOP = 1 / 30e9
SWEEPS_AVERAGED = 12


@lru_cache(maxsize=256)
def sweep_seconds(block: Shape, itemsize: int, rank: int, fortran: bool = False) -> float:
    """One ALS sweep of one block on one core, without communication."""
    passes, order = plan_passes(block, fortran, itemsize, rank, True), len(block)
    updates, seconds = 0, 0.0
    while updates < SWEEPS_AVERAGED * order:
        step = passes[updates % order]
        updates, seconds = updates + len(step.kept), seconds + step.seconds
    solves = sum(rank**2 * (6 * rows + 3 * rank) for rows in block) * SECONDS_PER_SMALL_FLOP
    return order * (seconds / updates + SECONDS_PER_UPDATE) + solves


def fit_bytes(shape: Shape, grid: Shape, itemsize: int, rank: int, fortran: bool = False) -> float:
    """On the process with the largest block, the block included."""
    block = largest_block(shape, grid)
    squares = 8 * rank**2 * (3 * len(shape) + 6)
    factors = 8 * rank * (3 * sum(block) + 3 * sum(shape))
    if squares > 1e18:  # past any machine, and past the cost model's floats
        return squares
    work = max(step.work_bytes for step in plan_passes(block, fortran, itemsize, rank, True))
    return math.prod(block) * itemsize + work + squares + factors
