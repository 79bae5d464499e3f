"""The pass that contracts the middle of three axes, with vectors along the last."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.dense.tile_loops import column_tiles, total_columns
from parcpd.kernels.dense.tiling import STRIP_BYTES
from parcpd.kernels.jit.builder import Int, Kernel, Pointer, Value
from parcpd.kernels.jit.cpu import DEPTH, LINE_BYTES, Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature


class Lookahead:
    """Prefetches `count` runs, `stride` apart, in the order of memory and over `calls` calls.

    The tiles read many rows by turns. Memory delivers the same bytes sooner as one stream.
    """

    def __init__(
        self, k: Kernel, first: Pointer, count: Int, run: Int, stride: Int, calls: Int
    ) -> None:
        line, apart = LINE_BYTES // np.dtype(first.dtype).itemsize, run < stride
        self.k, self.first = k, first
        self.run = k.choose(apart, run, count * stride) + line
        self.stride = k.choose(apart, stride, self.run)
        self.step = (k.choose(apart, count * self.run, self.run) // calls + 1).at_most(line)
        self.place, self.end = k.variable(k.constant(0).value), k.variable(self.run.value)

    def fetch(self) -> None:
        k = self.k
        place, end = (Int(k.builder, k.builder.load(v)) for v in (self.place, self.end))
        k.prefetch(self.first + place)
        within, next_end = place + self.step < end, end + self.stride
        k.builder.store(k.choose(within, place + self.step, next_end - self.run).value, self.place)
        k.builder.store(k.choose(within, end, next_end).value, self.end)


class Strip(NamedTuple):
    """A few vectors of each row of a band, with a mask for each vector."""

    x: Pointer
    out: Pointer
    first: Int
    rows: Int
    masks: list[Value]
    ahead: Lookahead


def _signature(cpu: Cpu, source: str, dtype: str, width: int, *_: object) -> Signature:
    arrays = {
        "x": Operand(
            source, lambda n: (n.pages, n.length, n.columns), lambda n: (n.x_page, n.x_row, 1)
        ),
        "w": Operand(dtype, lambda n: (1, n.tiles * n.length * cpu.lanes(dtype))),
        "out": Operand(
            dtype,
            lambda n: (total_columns(width, n.wide, n.tiles), n.pages, n.columns),
            lambda n: (n.out_rank, n.x_row, 1),
            written=True,
        ),
    }
    integers = "pages length columns x_page x_row out_rank tiles wide band chunk span"
    return Signature(arrays, integers.split(), dtype)


@compiled(_signature)
def middle_kernel(
    k: Kernel, source: str, dtype: str, width: int, fetches: int, staged: bool
) -> None:
    """out[r, p, q] = sum over j of x[p, j, q] * w[j, r].

    It works on a patch of `band` values of j by `chunk` of q, while it prefetches the next, and
    changes band every `span` values of q. If `staged`, a strip's first tile leaves an aligned copy
    of it for the others.
    """
    x, w, out = k.arrays
    pages, length, columns, x_page, x_row, out_rank, tiles, wide, band, chunk, span = k.integers
    full, half = DEPTH * k.lanes, DEPTH * k.lanes // 2
    together = k.cpu.rows_together
    stage = k.local_array(STRIP_BYTES // np.dtype(dtype).itemsize)

    def tile(strip: Strip, number: Int, r: Int, count: int, staging: bool = False) -> None:
        vectors = list(zip(range(0, full, k.lanes), strip.masks, strict=False))
        cells = [
            [(strip.out + (r + c) * out_rank + v, mask, k.accumulator()) for c in range(count)]
            for v, mask in vectors
        ]
        with k.builder.if_else(strip.first > 0) as (later_band, first_band):
            with later_band:
                for place, mask, total in chain(*cells):
                    k.builder.store(k.load(place, mask), total)
            with first_band:
                for place, _, _ in chain(*cells):
                    k.prefetch(place + full)
        w_tile = w + (number * length + strip.first) * k.lanes

        def add_row(j: Int) -> None:
            weights = [k.broadcast(w_tile + j * k.lanes + c) for c in range(count)]
            for (v, mask), row in zip(vectors, cells, strict=True):
                if staged and not staging:
                    entries = k.load(stage + j * full + v)
                else:
                    entries = k.load(strip.x + j * x_row + v, mask)
                if staging:
                    k.store(stage + j * full + v, entries)
                for weight, (_, _, total) in zip(weights, row, strict=True):
                    k.add_product(total, entries, weight)

        whole = strip.rows - strip.rows % together
        with k.loop(0, whole, together) as j:
            for _ in range(ceil_div(fetches * len(vectors), DEPTH)):
                strip.ahead.fetch()
            for row in range(0, together, LINE_BYTES // k.cpu.vector_bytes):
                k.prefetch(w_tile + (j + band + row) * k.lanes)
            for row in range(together):
                add_row(j + row)
        if together > 1:
            with k.loop(whole, strip.rows) as j:
                add_row(j)
        for place, mask, total in chain(*cells):
            k.store(place, k.builder.load(total), mask)

    def all_tiles(strip: Strip) -> None:
        if staged:
            tile(strip, k.constant(0), k.constant(0), width, staging=True)
        for number, r, count in column_tiles(k, width, wide, tiles, first=int(staged)):
            tile(strip, number, r, count)

    with k.loop(0, pages) as p, k.loop(0, columns, span) as left, k.loop(0, length, band) as first:
        page, out_page, right = x + p * x_page, out + p * x_row, (left + span).at_most(columns)
        rows, top = (length - first).at_most(band), page + first * x_row
        next_span = k.choose(right < columns, right, x_page)
        next_band = k.choose(first + band < length, (first + band) * x_row + left, next_span)
        with k.loop(left, right, chunk) as start:
            stop = (start + chunk).at_most(right)
            whole = stop - (stop - start) % full
            following = k.choose(stop < right, first * x_row + stop, next_band)
            calls = rows // together * tiles * fetches * (stop - start) // full + 1
            ahead = Lookahead(k, page + following, band, chunk.at_most(columns), x_row, calls)
            with k.loop(start, whole, full) as q:
                all_tiles(Strip(top + q, out_page + q, first, rows, [None] * DEPTH, ahead))
            with k.loop(whole, stop, half) as q:
                masks = [k.first_lanes(stop - q - v) for v in range(0, half, k.lanes)]
                all_tiles(Strip(top + q, out_page + q, first, rows, masks, ahead))
