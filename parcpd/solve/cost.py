"""The time, traffic and memory that a fit needs, at nominal speeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from parcpd.kernels.plan import plan_passes, worth_compiling
from parcpd.parallel.memory import INTERPRETER_BYTES
from parcpd.partition import Shape, largest_block

SECONDS_PER_UPDATE = 25e-6  # Python's share
SECONDS_PER_SMALL_FLOP = 1 / 30e9
SWEEPS_AVERAGED = 12
SECONDS_PER_MESSAGE, SECONDS_PER_WORD = 2e-6, 8 / 1e9  # a network link shared by a node's cores
COMPILER_BYTES = 70e6


@dataclass(frozen=True)
class Traffic:
    words: float
    collectives: int
    seconds: float


@lru_cache(maxsize=256)
def sweep_seconds(block: Shape, itemsize: int, rank: int, sharers: Shape = ()) -> float:
    """One ALS sweep of a block on one core. `sharers[k]` processes divide mode k's solves."""
    passes, order = plan_passes(block, False, itemsize, rank, True), len(block)
    updates, seconds = 0, 0.0
    while updates < SWEEPS_AVERAGED * order:
        step = passes[updates % order]
        updates, seconds = updates + len(step.kept), seconds + step.seconds
    modes = zip(block, sharers or (1,) * order, strict=True)
    flops = sum(rank**2 * (rows * (1 + 5 / count) + 3 * rank) for rows, count in modes)
    return order * (seconds / updates + SECONDS_PER_UPDATE) + flops * SECONDS_PER_SMALL_FLOP


def sharers(grid: Shape) -> Shape:
    return tuple(math.prod(grid) // parts for parts in grid)


def sweep_traffic(shape: Shape, grid: Shape, rank: int) -> Traffic:
    """What one process sends in an ALS sweep.

    Each collective sends (p - 1) / p of its array in log2(p) messages, and a sum counts as two.
    """
    processes, arrays = math.prod(grid), list[tuple[int, int]]()
    for rows, slab, fiber in zip(largest_block(shape, grid), sharers(grid), grid, strict=True):
        arrays += [(rows * rank, slab), (rank * rank, fiber)]
    arrays += [(rank, processes), (3, processes), (8, processes)]  # weights, error, stop flags
    sums = [(size, count) for size, count in arrays if count > 1]
    words = sum(2 * size * (count - 1) / count for size, count in sums)
    messages = sum(2 * math.ceil(math.log2(count)) for _, count in sums)
    collectives = len(sums) + sum(slab > 1 for slab in sharers(grid))
    return Traffic(words, collectives, messages * SECONDS_PER_MESSAGE + words * SECONDS_PER_WORD)


def fit_bytes(shape: Shape, grid: Shape, itemsize: int, rank: int) -> float:
    """On the process with the largest block, the block and the interpreter included."""
    block = largest_block(shape, grid)
    squares = 8 * rank**2 * (3 * len(shape) + 6)
    factors = 8 * rank * (3 * sum(block) + 3 * sum(shape))
    if squares > 1e18:  # past any machine, and past the cost model's floats
        return squares
    work = max(step.work_bytes for step in plan_passes(block, False, itemsize, rank, True))
    program = INTERPRETER_BYTES + COMPILER_BYTES * worth_compiling(math.prod(block))
    return program + math.prod(block) * itemsize + work + squares + factors
