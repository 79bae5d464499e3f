"""Which passes over a block serve a sweep soonest.

A pass contracts a run of modes, and its result serves the updates of all the others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.dense.pass_costs import COSTS, gpu_seconds
from parcpd.kernels.jit.availability import can_compile
from parcpd.kernels.jit.cpu import LINE_BYTES, TILE_COLUMNS

SECONDS_PER_CALL = 5e-6
COMPILE_FROM_ENTRIES = 1 << 19  # on smaller blocks, compiling takes longer than it saves
# Intermediates may take this much, and above LOW_RANK more in proportion, before the plan gives
# up speed to shrink them.
SPARE_FRACTION, SPARE_BYTES, LOW_RANK, SECONDS_PER_EXCESS_BYTE = 0.1, 60e6, 16, 1e-7


@dataclass(frozen=True)
class Pass:
    """A contraction of the block, viewed as `view`, that leaves the modes `kept`."""

    kept: tuple[int, ...]  # in the order of their updates
    contracted: tuple[int, ...]  # from the slowest in memory to the fastest
    view: tuple[int, int, int]
    keeps_middle: bool
    compiled: bool
    seconds: float
    work_bytes: int


def is_large(entries: int) -> bool:
    """Whether compiling would pay. Every process gets the same answer for the same size."""
    return entries >= COMPILE_FROM_ENTRIES


def worth_compiling(entries: int) -> bool:
    """Whether this process should use compiled kernels on a block.

    The compiler may fail on one node only, so a choice that processes must share asks `is_large`.
    """
    return is_large(entries) and can_compile()


def spare_bytes(block_bytes: int, rank: int) -> float:
    """The memory that a plan's intermediates may take at no penalty."""
    return (SPARE_BYTES + SPARE_FRACTION * block_bytes) * max(1, rank / LOW_RANK)


def low_rank_bytes(block_bytes: float) -> float:
    """The most that a process takes in a fit of low rank, as the README promises."""
    return 1.15 * block_bytes + 250e6


@lru_cache(maxsize=256)
def plan_passes(
    shape: tuple[int, ...],
    fortran: bool,
    itemsize: int,
    rank: int,
    across_sweeps: bool,
    on_gpu: bool = False,
) -> tuple[Pass, ...]:
    """For each mode, the pass to make when its update finds no usable partial result."""
    order = len(shape)
    choices = [
        [
            best_pass(shape, fortran, itemsize, rank, first, count, on_gpu)
            for count in range(1, order)
        ]
        for first in range(order)
    ]
    spare = spare_bytes(math.prod(shape) * itemsize, rank)
    costs = np.array(
        [
            [p.seconds + SECONDS_PER_EXCESS_BYTE * max(0, p.work_bytes - spare) for p in row]
            for row in choices
        ]
    )
    picks = _cheapest_cycle(costs) if across_sweeps else _cheapest_sweep(costs)
    return tuple(row[pick] for row, pick in zip(choices, picks, strict=True))


def _cheapest_sweep(costs: np.ndarray) -> list[int]:
    """For each mode, the choice that finishes the sweep soonest, by dynamic programming.

    costs[n, c] is that of the pass that serves the c + 1 modes from mode n on, so

        remaining[n] = min over c of costs[n, c] + remaining[n + c + 1],

    where nothing remains after the last mode.
    """
    order = len(costs)
    remaining, picks = np.zeros(2 * order), [0] * order
    for mode in reversed(range(order)):
        totals = costs[mode] + remaining[mode + 1 : mode + order]
        picks[mode], remaining[mode] = int(totals.argmin()), totals.min()
    return picks


def _cheapest_cycle(costs: np.ndarray) -> list[int]:
    """For each mode, the choice with the least cost per update when sweeps follow without end.

    A pass may now serve modes of the next sweep, so the recurrence of `_cheapest_sweep` is a cycle:

        value[n] = min over c of costs[n, c] + d^(c + 1) * value[(n + c + 1) % order].

    A discount d just below 1 keeps the values finite. Policy iteration solves this linear system
    for the present choices, chooses again by those values, and stops when no choice changes.
    """
    order = len(costs)
    modes, served = np.arange(order), np.arange(1, order)
    following, discount = (modes[:, None] + served) % order, 0.999**served
    picks = np.array(_cheapest_sweep(costs))
    for _ in range(10 * order):
        system = np.eye(order)
        system[modes, following[modes, picks]] -= discount[picks]
        values = np.linalg.solve(system, costs[modes, picks])
        previous, picks = picks, (costs + discount * values[following]).argmin(axis=1)
        if (picks == previous).all():
            break
    return picks.tolist()


def best_pass(
    shape: tuple[int, ...],
    fortran: bool,
    itemsize: int,
    rank: int,
    first: int,
    count: int,
    on_gpu: bool,
) -> Pass:
    """The pass that keeps `count` modes from `first` on, on the faster of BLAS and the kernels.

    The kept modes are neighbours on a ring, so either they or the contracted modes are one run in
    memory. That run is the middle axis of the view.
    """
    order, entries = len(shape), math.prod(shape)
    kept = tuple((first + step) % order for step in range(count))
    stored = shape[::-1] if fortran else shape
    axes = {order - 1 - mode if fortran else mode for mode in kept}
    keeps_middle = order - 1 not in axes
    middle = sorted(axes if keeps_middle else set(range(order)) - axes)
    low, high = middle[0], middle[-1] + 1
    view = math.prod(stored[:low]), math.prod(stored[low:high]), math.prod(stored[high:])

    kept_entries = math.prod(shape[mode] for mode in kept)
    partial = kept_entries * rank * itemsize
    contracted = tuple(sorted(set(range(order)) - set(kept), reverse=fortran))
    if on_gpu:
        work = partial + entries // kept_entries * rank * 16
        seconds = gpu_seconds(view, keeps_middle, itemsize, rank, work)
        return Pass(kept, contracted, view, keeps_middle, False, seconds, work)

    on_blas = COSTS.on_blas(view, keeps_middle, itemsize, rank)
    on_kernel = COSTS.on_kernel(view, keeps_middle, itemsize, rank)
    compiled = is_large(entries) and on_kernel < on_blas
    weights = entries // kept_entries * _weight_row_bytes(keeps_middle, compiled, itemsize, rank)
    # The tree reads the partial result once for each half of its modes. The weights cross memory
    # three times: they are made, written and read.
    moved = partial * (2 if count > 1 else 1) + 3 * weights
    around = moved * COSTS.seconds_per_byte + (2 + 2 * count) * SECONDS_PER_CALL
    seconds = around + (on_kernel if compiled else on_blas)
    return Pass(kept, contracted, view, keeps_middle, compiled, seconds, partial + weights)


def _weight_row_bytes(keeps_middle: bool, compiled: bool, itemsize: int, rank: int) -> int:
    if not compiled:
        return 16 * rank  # the product, and its halves or a converted copy
    ranks_per_line = LINE_BYTES // itemsize if keeps_middle else TILE_COLUMNS
    return LINE_BYTES * ceil_div(rank, ranks_per_line)
