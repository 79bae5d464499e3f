"""The cost model: which passes over a block serve a sweep soonest.

A pass contracts a run of modes, and its result serves the updates of all the others. The costs are
bytes and flops at nominal speeds, never timings, so the same problem always gets the same plan.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from parcpd.kernels import tiling
from parcpd.kernels.cpu import DEPTH, LINE_BYTES, TILE_COLUMNS

SECONDS_PER_BYTE = 1 / 32e9
SECONDS_PER_VECTOR_PRODUCT = 1 / 8e9  # one fused multiply-add on a cache line of numbers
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


def worth_compiling(entries: int) -> bool:
    return entries >= COMPILE_FROM_ENTRIES


def spare_bytes(block_bytes: int, rank: int) -> float:
    return (SPARE_BYTES + SPARE_FRACTION * block_bytes) * max(1, rank / LOW_RANK)


@lru_cache(maxsize=256)
def plan_passes(
    shape: tuple[int, ...], fortran: bool, itemsize: int, rank: int, across_sweeps: bool
) -> tuple[Pass, ...]:
    """For each mode, the pass to make when its update finds no usable partial result."""
    order = len(shape)
    choices = [
        [_best_pass(shape, fortran, itemsize, rank, first, count) for count in range(1, order)]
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
    """Shortest path to the end of one sweep. costs[n, c] serves c + 1 modes from mode n."""
    order = len(costs)
    remaining, picks = np.zeros(2 * order), [0] * order
    for mode in reversed(range(order)):
        totals = costs[mode] + remaining[mode + 1 : mode + order]
        picks[mode], remaining[mode] = int(totals.argmin()), totals.min()
    return picks


def _cheapest_cycle(costs: np.ndarray) -> list[int]:
    """Policy iteration for the least cost per mode over endless sweeps."""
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


def _best_pass(
    shape: tuple[int, ...], fortran: bool, itemsize: int, rank: int, first: int, count: int
) -> Pass:
    order, entries = len(shape), math.prod(shape)
    kept = tuple((first + step) % order for step in range(count))
    stored = shape[::-1] if fortran else shape
    axes = {order - 1 - mode if fortran else mode for mode in kept}
    keeps_middle = order - 1 not in axes
    middle = sorted(axes if keeps_middle else set(range(order)) - axes)
    low, high = middle[0], middle[-1] + 1
    view = math.prod(stored[:low]), math.prod(stored[low:high]), math.prod(stored[high:])

    on_blas = _blas_seconds(view, keeps_middle, itemsize, rank)
    on_kernel = _kernel_seconds(view, keeps_middle, itemsize, rank)
    compiled = worth_compiling(entries) and on_kernel < on_blas
    kept_entries = math.prod(shape[mode] for mode in kept)
    partial = kept_entries * rank * itemsize
    weights = entries // kept_entries * _weight_row_bytes(keeps_middle, compiled, itemsize, rank)
    # Each half of the partial's modes reads it. The weights are made, written and read.
    moved = partial * (2 if count > 1 else 1) + 3 * weights
    around = moved * SECONDS_PER_BYTE + (2 + 2 * count) * SECONDS_PER_CALL
    seconds = around + (on_kernel if compiled else on_blas)
    contracted = tuple(sorted(set(range(order)) - set(kept), reverse=fortran))
    return Pass(kept, contracted, view, keeps_middle, compiled, seconds, partial + weights)


def _weight_row_bytes(keeps_middle: bool, compiled: bool, itemsize: int, rank: int) -> int:
    if not compiled:
        return 16 * rank  # the product, and its halves or a converted copy
    return LINE_BYTES * -(-rank // (LINE_BYTES // itemsize if keeps_middle else TILE_COLUMNS))


def _blas_seconds(
    view: tuple[int, int, int], keeps_middle: bool, itemsize: int, rank: int
) -> float:
    if keeps_middle and view[0] > 1:
        return math.inf
    size = math.prod(view) * itemsize
    narrow = 1 + 4 / view[2]
    packing = (2.2 if rank > 1 else 1) * size * SECONDS_PER_BYTE
    products = 1.1 * size / LINE_BYTES * rank * SECONDS_PER_VECTOR_PRODUCT
    writing = 2 * size * rank / (view[2] if keeps_middle else view[1]) * SECONDS_PER_BYTE
    return narrow * (packing + products) + writing + view[0] * SECONDS_PER_CALL / 20


def _kernel_seconds(
    view: tuple[int, int, int], keeps_middle: bool, itemsize: int, rank: int
) -> float:
    pages, length, columns = view
    lanes, row_bytes = LINE_BYTES // itemsize, columns * itemsize
    if keeps_middle:
        band, chunk, *_ = tiling.outer_patch(pages, columns, itemsize, rank)
        stores = -(-pages // band) * -(-columns // chunk)
        group = tiling.best_group(rank, lanes)
        # Below one vector per entry, the loads are the limit.
        vectors = max(1.15 / group, tiling.vectors_per_entry(rank, lanes, group))
        products = -(-length // 8) * 8 * vectors * (pages * (columns + 2) + 8 * group * stores)
        reads = (1 if pages == 1 else 1.05 + 80 / row_bytes) + stores * rank / (pages * columns)
    else:
        band, chunk, *_ = tiling.middle_patch(length, columns, row_bytes, itemsize, rank)
        vectors = -(-columns // (DEPTH // 2 * lanes)) * DEPTH // 2
        products = pages * (length + 4 * -(-length // band)) * vectors * rank
        reads = (1.1 if chunk == columns else 1.25) + 20 / row_bytes + rank / length
    reading = math.prod(view) * itemsize * SECONDS_PER_BYTE * reads
    return (reading**6 + (products * SECONDS_PER_VECTOR_PRODUCT) ** 6) ** (1 / 6)
