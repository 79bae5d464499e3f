"""How a compiled pass divides its work: ranks into register tiles, and the block into patches.

The block is x[p, j, q], with axes called pages, length and columns. From the outside in:

- A panel is the range of ranks that one call of a kernel handles.
- A patch is the cache block: a `band` of rows (j in the middle pass, p in the outer) by a `chunk`
  of columns.
- A strip is the part of a band that is a few vectors wide.
- A register tile is the block of sums that the innermost loop keeps in vector registers.

The sizes are empirical. They change the speed and the order of summation only.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.partition import share
from parcpd.base.types import Array
from parcpd.kernels.jit.cpu import DEPTH, LINE_BYTES

PAGE_BYTES = 4096
STRIP_BYTES = 1 << 14  # so that a strip stays in the level-1 cache
WEIGHT_BYTES = 400_000  # so that a patch's weights stay in the level-2 cache
READING_RANK = 24  # up to here, a pass waits for memory more than for arithmetic
LEAD_BYTES = 13_000
PAIRING_COST = 1.1  # of a multiply-add on pairs of entries, over one on single entries


@dataclass(frozen=True)
class Panel:
    """A range of ranks in `tiles` register tiles: `wide` of `width`, and the rest one narrower."""

    ranks: slice
    tiles: int
    width: int
    wide: int
    # For each vector of packed weights: its first rank, its ranks, and its tile's first vector and
    # number of vectors.
    vectors: Array


class Patch(NamedTuple):
    band: int
    chunk: int
    span: int = 0  # in the middle pass, the columns that a band covers before the next begins
    staged: bool = False


@lru_cache(maxsize=256)
def middle_panels(rank: int, panel_ranks: int, widest: int) -> list[Panel]:
    """Panels for the middle pass. A tile has up to `widest` ranks, packed into one vector."""
    return [
        _panel(ranks, widths, [[(ranks.start + first, width)] for first, width in _spans(widths)])
        for ranks, widths in _divided(rank, panel_ranks, 1, widest)
    ]


@lru_cache(maxsize=256)
def outer_panels(rank: int, panel_ranks: int, widest: int, unit: int) -> list[Panel]:
    """Panels for the outer pass. A tile is up to `widest` vectors of `unit` ranks."""

    def vectors(start: int, count: int) -> list[tuple[int, int]]:
        return [(r, min(unit, rank - r)) for r in range(start, start + count * unit, unit)]

    return [
        _panel(ranks, widths, [vectors(ranks.start + v * unit, n) for v, n in _spans(widths)])
        for ranks, widths in _divided(rank, panel_ranks, unit, widest)
    ]


def vectors_per_entry(rank: int, lanes: int, group: int) -> float:
    """The multiply-adds of the outer pass, where a vector holds `group` entries of each rank."""
    return ceil_div(rank * group, lanes) / group * (PAIRING_COST if group > 1 else 1)


def best_group(rank: int, lanes: int) -> int:
    """The entries of each rank in one vector: 2 if that saves enough padding to pay, or else 1.

    Rank 12 on 8 lanes takes two vectors for each entry, but three for each pair of entries.
    """
    return min(1, 2, key=lambda group: vectors_per_entry(rank, lanes, group))


def middle_patch(length: int, columns: int, row_bytes: int, itemsize: int, rank: int) -> Patch:
    """The cache block of the middle pass, with vectors of 64 bytes.

    Long runs of few rows read fastest, but taller bands reload the sums less often. Staging, which
    copies a strip to aligned memory, pays once enough tiles read the strip, and sooner if its rows
    compete for cache sets.
    """
    aliased = math.gcd(row_bytes, PAGE_BYTES) >= PAGE_BYTES // 4
    staged = rank > (12 if aliased else READING_RANK)
    if rank >= 48:
        band = STRIP_BYTES // (DEPTH * LINE_BYTES)
    elif staged:
        band = 32
    else:
        band = 16 if rank <= 16 else 24
    if columns * itemsize <= 64 * PAGE_BYTES // band:  # whole rows, and so one run
        band = max(band, min(8 * PAGE_BYTES // (columns * itemsize), 40))
        return Patch(_evened(length, band), columns, columns, staged)
    if rank <= READING_RANK:  # a patch for the level-1 cache, many times along the same rows
        band = 16 if aliased else 32
        chunk = 4 * PAGE_BYTES // (band * itemsize)
        return Patch(_evened(length, band), chunk, _evened(columns, 16 * chunk, chunk), staged)
    chunk = _evened(columns, 32 * PAGE_BYTES // (band * itemsize), 64)
    return Patch(_evened(length, band), chunk, chunk, staged)


def narrow_middle_patch(length: int, columns: int, itemsize: int, rank: int) -> Patch:
    """The same with vectors of 32 bytes, whose smaller tiles read a strip twice as often."""
    band = 16 if rank < 10 else 32 if rank <= 16 else 64 if rank <= READING_RANK else 128
    staged = rank > 3
    if columns * itemsize <= PAGE_BYTES:
        band = max(band, 64 if columns * itemsize <= PAGE_BYTES // 4 else 32)
        return Patch(_evened(length, band), columns, columns, staged)
    chunk = PAGE_BYTES // 8 // itemsize
    return Patch(_evened(length, band), chunk, _evened(columns, 16 * chunk, chunk), staged)


def outer_patch(pages: int, columns: int, itemsize: int, rank: int) -> Patch:
    """The cache block of the outer pass.

    Long rows are cut so that their weights stay in cache. Short rows are taken from several pages
    at once, so that the sums are stored less often.
    """
    longest = min(4 * PAGE_BYTES, max(PAGE_BYTES, WEIGHT_BYTES // rank)) // itemsize
    band = max(1, PAGE_BYTES // (columns * itemsize))
    if rank <= READING_RANK and columns >= 32:  # few streams read fastest
        band = min(band, 2)
    chunk = columns if columns <= longest else _evened(columns, longest, 16)
    return Patch(_evened(pages, band), chunk)


def lead_rows(patch: Patch, height: int, itemsize: int) -> int:
    """How far ahead to prefetch: whole tiles, which must wait in the level-1 cache."""
    return height * max(1, LEAD_BYTES // (height * patch.band * patch.chunk * itemsize))


def _evened(length: int, most: int, unit: int = 1) -> int:
    """A multiple of `unit` that cuts `length` into about equal parts, of about `most` or less."""
    parts = ceil_div(length, most)
    return ceil_div(length, parts * unit) * unit


def _divided(rank: int, most: int, unit: int, widest: int) -> Iterator[tuple[slice, list[int]]]:
    """Each panel's ranks, and the widths of its tiles in units of `unit` ranks."""
    panels = ceil_div(rank, most)
    for index in range(panels):
        units = share(ceil_div(rank, unit), panels, index)
        total = units.stop - units.start
        tiles = ceil_div(total, widest)
        widths = [total // tiles + (tile < total % tiles) for tile in range(tiles)]
        yield slice(units.start * unit, min(rank, units.stop * unit)), widths


def _spans(widths: list[int]) -> Iterator[tuple[int, int]]:
    """The start and width of each of several ranges laid end to end."""
    return zip(accumulate(widths, initial=0), widths, strict=False)


def _panel(ranks: slice, widths: list[int], tiles: list[list[tuple[int, int]]]) -> Panel:
    spans = _spans([len(tile) for tile in tiles])
    table = [(*vector, *span) for tile, span in zip(tiles, spans, strict=True) for vector in tile]
    return Panel(ranks, len(widths), widths[0], widths.count(widths[0]), np.array(table, np.int64))
