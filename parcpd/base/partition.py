"""Geometry: how a shape divides into blocks, and a block into pieces that fit a buffer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Box, Shape

WINDOW_ENTRIES = 1 << 21
# What a sweep spends to send and to solve one factor row, in units of its work on one entry.
ROW_SENT_COST, ROW_SOLVED_COST = 100, 50
# Among grids this close in cost, prefer to cut the modes that are slowest in memory, which keeps
# contiguous runs long.
SLACK = 0.01
GRIDS_KEPT = 200  # the width of the beam search


def share(length: int, parts: int, index: int) -> slice:
    """Part `index` of a range divided as evenly as possible. The first part is the largest."""
    return slice(ceil_div(length * index, parts), ceil_div(length * (index + 1), parts))


def box_shape(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def largest_block(shape: Shape, grid: Shape) -> Shape:
    return tuple(ceil_div(length, parts) for length, parts in zip(shape, grid, strict=True))


def shifted(box: Box, origin: Box, sign: int = 1) -> Box:
    """Convert `box` from indices local to `origin` to global ones, or back if `sign` is -1."""
    steps = (sign * span.start for span in origin)
    return tuple(slice(s.start + step, s.stop + step) for s, step in zip(box, steps, strict=True))


def within(array: Any, box: Box) -> Any:
    """The part in `box` of an array that broadcasts against the tensor."""
    return array[tuple(s if n > 1 else slice(None) for s, n in zip(box, array.shape, strict=True))]


def rows_in(factors: Sequence[Any], box: Box) -> list[Any]:
    return [factor[span] for factor, span in zip(factors, box, strict=True)]


def overlap(a: Box, b: Box) -> Box:
    """The indices that two boxes share, which may be none."""
    starts = [max(s.start, t.start) for s, t in zip(a, b, strict=True)]
    spans = zip(starts, a, b, strict=True)
    return tuple(slice(start, max(start, min(s.stop, t.stop))) for start, s, t in spans)


def tiles(box: Box, tile: Sequence[int]) -> Iterator[Box]:
    """The parts of `box` that lie in each cell of a regular tiling from the origin, in C order."""
    if 0 in box_shape(box):
        return iter(())
    spans = (
        [
            slice(max(start, span.start), min(start + step, span.stop))
            for start in range(span.start // step * step, span.stop, step)
        ]
        for span, step in zip(box, tile, strict=True)
    )
    return product(*spans)


def windows(shape: Shape, limit: int = WINDOW_ENTRIES, strides: Shape = ()) -> Iterator[Box]:
    """Cover `shape` in C order with boxes that each span about `limit` entries of storage.

    `strides`, in entries, describe storage that is not contiguous in C order.
    """
    return tiles(tuple(slice(0, length) for length in shape), window_sides(shape, limit, strides))


def window_sides(shape: Shape, limit: int = WINDOW_ENTRIES, strides: Shape = ()) -> list[int]:
    strides = strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [max(1, limit // max(1, abs(stride))) for stride in strides]


def regular_spans(shape: Shape, sides: Sequence[int]) -> list[list[slice]]:
    """For each mode, the spans of a regular tiling."""
    lengths = zip(shape, sides, strict=True)
    return [[box[0] for box in tiles((slice(0, length),), [side])] for length, side in lengths]


def stored_windows(block: Any, limit: int = WINDOW_ENTRIES) -> Iterator[Box]:
    """The windows of an array that is contiguous in C or Fortran order, in the order of memory."""
    step = 1 if block.flags.c_contiguous else -1
    return (window[::step] for window in windows(block.shape[::step], limit))


def choose_grid(shape: Shape, processes: int, fortran: bool = False) -> Shape:
    """The number of parts along each mode that gives the cheapest sweep.

    The cost is that of the largest block: its entries, and the factor rows that it solves and
    exchanges. The processes / parts that share a mode's rows each send all but their own share,
    which is the fraction 1 - parts / processes. A beam search gives each prime factor of
    `processes` to one mode.
    """

    def cost(grid: Shape) -> tuple[float, list[int]]:
        block, total = largest_block(shape, grid), math.prod(grid)
        rows = sum(
            n * (ROW_SOLVED_COST + ROW_SENT_COST * (1 - parts / total))
            for n, parts in zip(block, grid, strict=True)
        )
        slowest_first = grid[::-1] if fortran else grid
        fastest_cut = max(k for k, parts in enumerate(slowest_first) if parts > 1)
        entries = max(math.prod(block), (1 + SLACK) * math.prod(shape) / total)
        return entries + rows * (1 + SLACK * fastest_cut), [-parts for parts in slowest_first]

    grids = [(1,) * len(shape)]
    for prime in prime_factors(processes):
        grown = {(*g[:k], g[k] * prime, *g[k + 1 :]) for g in grids for k in range(len(shape))}
        grids = sorted(grown, key=cost)[:GRIDS_KEPT]
    return grids[0]


def prime_factors(number: int) -> list[int]:
    """Largest first."""
    for divisor in range(2, math.isqrt(number) + 1):
        if number % divisor == 0:
            return [*prime_factors(number // divisor), divisor]
    return [number] if number > 1 else []
