"""The time and traffic of a sweep, at nominal speeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from parcpd.base.partition import largest_block
from parcpd.base.types import Shape
from parcpd.kernels.dense.passes import plan_passes
from parcpd.terms.any_loss import newton_sweep_work

SECONDS_PER_UPDATE = 25e-6  # Python's share
SECONDS_PER_SMALL_FLOP = 1 / 30e9
SECONDS_PER_NEWTON_FLOP = 1 / 40e9
SWEEPS_AVERAGED = 12
SECONDS_PER_MESSAGE, SECONDS_PER_WORD = 2e-6, 8 / 1e9  # a network link shared by a node's cores
SHORT_SUM_WORDS = 256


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


def newton_sweep_seconds(block: Shape, itemsize: int, rank: int, sharers: Shape = ()) -> float:
    """That of a sweep with another loss or with weights, whose time goes to arithmetic."""
    return newton_sweep_work(block, rank) * SECONDS_PER_NEWTON_FLOP


def sharers(grid: Shape) -> Shape:
    return tuple(math.prod(grid) // parts for parts in grid)


def sweep_traffic(shape: Shape, grid: Shape, rank: int, newton: bool = False) -> Traffic:
    """What one process sends in an ALS sweep.

    A sum is a reduce-scatter and an all-gather, which each send (p - 1) / p of the array in
    log2(p) messages. For a short one, MPI instead sends the whole array log2(p) times.
    """
    processes, slabs = math.prod(grid), sharers(grid)
    rows = [(n * rank, slab) for n, slab in zip(largest_block(shape, grid), slabs, strict=True)]
    if newton:  # each row's own matrix is summed too, and never gathered
        rows = [(size * (rank + 5) // 4, count) for size, count in rows]
    return traffic_of(rows, [(rank * rank, fiber) for fiber in grid], rank, processes)


def traffic_of(
    rows: list[tuple[int, int]], grams: list[tuple[int, int]], rank: int, processes: int
) -> Traffic:
    """With a sweep's other sums. Each pair is the words of a sum, and the processes in it."""
    sums = [*grams, (rank, processes), (3, processes), (7, processes)]  # weights, error, stop flags
    short = [(size, count) for size, count in sums if size <= SHORT_SUM_WORDS]
    halved = rows + [(size, count) for size, count in sums if size > SHORT_SUM_WORDS]
    words = sum(2 * size * (count - 1) / count for size, count in halved)
    words += sum(size * _rounds(count) for size, count in short)
    messages = sum(_rounds(count) for _, count in 2 * halved + short)
    collectives = sum(count > 1 for _, count in 2 * rows + sums)
    return Traffic(words, collectives, messages * SECONDS_PER_MESSAGE + words * SECONDS_PER_WORD)


def _rounds(processes: int) -> int:
    return (processes - 1).bit_length()
