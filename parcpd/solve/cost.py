"""The time, traffic and memory that a fit needs, at nominal speeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from parcpd.kernels.khatri_rao import optimal_split
from parcpd.kernels.plan import plan_passes, worth_compiling
from parcpd.parallel.memory import INTERPRETER_BYTES
from parcpd.partition import Shape, largest_block

SECONDS_PER_UPDATE = 25e-6  # Python's share
SECONDS_PER_SMALL_FLOP = 1 / 30e9
SWEEPS_AVERAGED = 12
SECONDS_PER_MESSAGE, SECONDS_PER_WORD = 2e-6, 8 / 1e9  # a network link shared by a node's cores
SHORT_SUM_WORDS = 256
COMPILER_BYTES = 90e6


@dataclass(frozen=True)
class Traffic:
    words: float
    collectives: int
    seconds: float


@lru_cache(maxsize=256)
def sweep_seconds(block: Shape, itemsize: int, rank: int, sharers: Shape = ()) -> float:
    """One ALS sweep of a block on one core. `sharers[k]` processes divide mode k's solves."""
    passes = plan_passes(block, False, itemsize, rank, True)
    order = len(block)
    updates, seconds = 0, 0.0
    while updates < SWEEPS_AVERAGED * order:
        step = passes[updates % order]
        updates += len(step.kept)
        seconds += step.seconds
    modes = zip(block, sharers or (1,) * order, strict=True)
    flops = sum(rank**2 * (rows * (1 + 5 / count) + 3 * rank) for rows, count in modes)
    return order * (seconds / updates + SECONDS_PER_UPDATE) + flops * SECONDS_PER_SMALL_FLOP


def sharers(grid: Shape) -> Shape:
    return tuple(math.prod(grid) // parts for parts in grid)


def sweep_traffic(shape: Shape, grid: Shape, rank: int) -> Traffic:
    """What one process sends in an ALS sweep.

    A sum is a reduce-scatter and an all-gather, which each send (p - 1) / p of the array in
    log2(p) messages. For a short one, MPI instead sends the whole array log2(p) times.
    """
    processes, slabs = math.prod(grid), sharers(grid)
    rows = [(n * rank, slab) for n, slab in zip(largest_block(shape, grid), slabs, strict=True)]
    sums = [(rank * rank, fiber) for fiber in grid]
    sums += [(rank, processes), (3, processes), (7, processes)]  # weights, error, stop flags
    short = [(size, count) for size, count in sums if size <= SHORT_SUM_WORDS]
    halved = rows + [(size, count) for size, count in sums if size > SHORT_SUM_WORDS]
    words = sum(2 * size * (count - 1) / count for size, count in halved)
    words += sum(size * _rounds(count) for size, count in short)
    messages = sum(_rounds(count) for _, count in 2 * halved + short)
    collectives = sum(count > 1 for _, count in 2 * rows + sums)
    return Traffic(words, collectives, messages * SECONDS_PER_MESSAGE + words * SECONDS_PER_WORD)


def _rounds(processes: int) -> int:
    return (processes - 1).bit_length()


def fit_bytes(shape: Shape, grid: Shape, itemsize: int, rank: int, other_work: float = 0) -> float:
    """On the process with the largest block, the block and the interpreter included.

    `other_work` is held before the sweeps begin.
    """
    block = largest_block(shape, grid)
    squares = 8 * rank**2 * (3 * len(shape) + 6)
    factors = 8 * rank * (3 * sum(block) + 3 * sum(shape))
    if squares > 1e18:  # past any machine, and past the cost model's floats
        return squares
    passes = plan_passes(block, False, itemsize, rank, True)
    split = optimal_split(block)
    # The true error copies the model's longer Khatri-Rao half, while a pass's result is held.
    held = max(math.prod(block[k] for k in step.kept) for step in passes) * rank * itemsize
    half = 8 * rank * max(math.prod(block[:split]), math.prod(block[split:]))
    work = max(other_work, held + 2 * half, *(step.work_bytes for step in passes))
    program = INTERPRETER_BYTES + COMPILER_BYTES * worth_compiling(math.prod(block))
    return program + math.prod(block) * itemsize + work + squares + factors
