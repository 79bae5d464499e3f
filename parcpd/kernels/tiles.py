"""The compiled passes. Each reads the tensor once, where it lies.

They hold a tile of sums in vector registers, and each tile prefetches its share, `fetches` cache
lines at a time, of the next piece of the tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from parcpd.kernels.cpu import DEPTH, LINE_BYTES, Cpu
from parcpd.kernels.jit import Int, Kernel, Pointer, Value
from parcpd.kernels.machine_code import compiled

STRIPS_AHEAD = 4


def _column_tiles(k: Kernel, width: int, wide: Int, rank: Int) -> Iterator[tuple[Int, Int, int]]:
    """Emit loops over `wide` tiles of `width` columns and then tiles of one column fewer.

    Yields the tile's number, its first column and its width.
    """
    with k.loop(0, wide) as tile:
        yield tile, tile * width, width
    if width > 1:
        with k.loop(wide, wide + (rank - wide * width) // (width - 1)) as tile:
            yield tile, wide + tile * (width - 1), width - 1


@compiled
def middle_kernel(cpu: Cpu, source: str, dtype: str, width: int, fetches: int) -> Kernel:
    """out[r, p, q] = sum over j of x[p, j, q] * w[j, r], with vectors along q.

    It streams `band` values of j at a time, over `chunk` values of q.
    """
    k = Kernel(cpu, dtype, [source, dtype, dtype], 10)
    x, w, out = k.arrays
    pages, length, columns, x_page, x_row, out_rank, rank, wide, band, chunk = k.integers
    strip, line = DEPTH * k.lanes, LINE_BYTES // np.dtype(source).itemsize
    lines = max(1, strip // line)

    def tiles(x: Pointer, out: Pointer, first: Int, last: Int, ahead: Int, mask: Value) -> None:
        vectors = range(0, strip if mask is None else 1, k.lanes)
        for tile, r, count in _column_tiles(k, width, wide, rank):
            places = [[out + (r + c) * out_rank + v for c in range(count)] for v in vectors]
            sums = [[k.accumulator() for _ in row] for row in places]
            cells = list(zip(chain(*places), chain(*sums), strict=True))
            with k.builder.if_then(first > 0):
                for place, total in cells:
                    k.builder.store(k.load(place, mask), total)
            fetched = [ahead + (tile * fetches + i) % lines * line for i in range(fetches)]
            with k.loop(first, last) as j:
                row = x + j * x_row
                for offset in fetched if mask is None else [ahead]:
                    k.prefetch(row + offset)
                weights = [k.broadcast(w + j * rank + r + c) for c in range(count)]
                for v, totals in zip(vectors, sums, strict=True):
                    entries = k.load(row + v, mask)
                    for weight, total in zip(weights, totals, strict=True):
                        k.add_product(total, entries, weight)
            for place, total in cells:
                k.store(place, k.builder.load(total), mask)

    with k.loop(0, pages) as p, k.loop(0, columns, chunk) as start:
        stop = (start + chunk).at_most(columns)
        whole = stop - (stop - start) % strip
        page, out_page = x + p * x_page, out + p * x_row
        with k.loop(0, length, band) as first:
            last = (first + band).at_most(length)
            following = k.choose(stop < columns, chunk, x_page - start) - first * x_row
            # Prefetching runs a few strips ahead along the rows, and then on to the next band.
            lead = (stop - start).at_most(STRIPS_AHEAD * strip)
            wrapped = k.choose(last < length, band * x_row, following) + lead - (stop - start)
            with k.loop(start, whole, strip) as q:
                ahead = k.choose(q + lead < stop, lead, wrapped)
                tiles(page + q, out_page + q, first, last, ahead, None)
            with k.loop(whole, stop, k.lanes) as q:
                tiles(page + q, out_page + q, first, last, wrapped, k.first_lanes(stop - q))
    return k


@compiled
def outer_kernel(cpu: Cpu, source: str, dtype: str, width: int, fetches: int) -> Kernel:
    """out[r, j] = sum over p and q of x[p, j, q] * w[p, q, r], with vectors along r.

    `w` is padded to whole vectors and stored tile by tile. The weights of `band` values of p and
    `chunk` values of q stay in cache while j runs.
    """
    k = Kernel(cpu, dtype, [source, dtype, dtype], 10)
    x, w, out = k.arrays
    pages, length, columns, x_page, out_rank, rank, vectors, wide, band, chunk = k.integers
    height, line = cpu.tile_rows, LINE_BYTES // np.dtype(source).itemsize

    def add_to_out(sums: list[Value], first_rank: Int, j: Int, earlier: Value) -> None:
        present = k.first_lanes(length - j, height)
        for lane, dots in enumerate(k.transposed([k.builder.load(total) for total in sums])):
            with k.builder.if_then(first_rank + lane < rank):
                place = out + (first_rank + lane) * out_rank + j
                k.prefetch(place + 2 * k.lanes)
                k.store(place, k.builder.fadd(dots, k.load(place, earlier)), present)

    with k.loop(0, pages, band) as first, k.loop(0, columns, chunk) as start:
        last, stop = (first + band).at_most(pages), (start + chunk).at_most(columns)
        with k.loop(0, length, height) as j:
            # Rows past the end repeat the last one, and are masked out when stored.
            rows = [(j + i).at_most(length - 1) * columns for i in range(height)]
            earlier = k.first_lanes(k.choose(first + start > 0, length - j, 0), height)
            for tile, v, count in _column_tiles(k, width, wide, vectors):
                sums = [[k.accumulator() for _ in rows] for _ in range(count)]
                fetched = [j + height + (tile * fetches + i) % height for i in range(fetches)]
                with k.loop(first, last) as p, k.loop(start, stop, line) as line_start:
                    page = x + p * x_page
                    for row in fetched:
                        k.prefetch(page + row * columns + line_start)
                    with k.loop(line_start, (line_start + line).at_most(stop)) as q:
                        w_row = w + (v * pages * columns + (p * columns + q) * count) * k.lanes
                        weights = [k.load(w_row + c * k.lanes) for c in range(count)]
                        for i, row in enumerate(rows):
                            entry = k.broadcast(page + row + q)
                            for weight, totals in zip(weights, sums, strict=True):
                                k.add_product(totals[i], entry, weight)
                for c, totals in enumerate(sums):
                    add_to_out(totals, (v + c) * k.lanes, j, earlier)
    return k


@compiled
def residual_kernel(cpu: Cpu, source: str) -> Kernel:
    """out += the lanes of the sum of (x[i, q] - sum over r of left[i, r] * right[r, q])^2."""
    k = Kernel(cpu, "float64", [source, "float64", "float64", "float64"], 5)
    x, left, right, out = k.arrays
    rows, columns, rank, right_row, chunk = k.integers
    strip, height = DEPTH * k.lanes, cpu.tile_columns

    def tile(top: Int, q: Int, vectors: range, mask: Value) -> None:
        # Rows past the end repeat the last one, and are left out of the sum.
        lines = [(top + i).at_most(rows - 1) for i in range(height)]
        sums = [[k.accumulator() for _ in vectors] for _ in lines]
        for line, v in product(lines, vectors):
            k.prefetch(x + (line + height) * columns + q + v)
        with k.loop(0, rank) as r:
            weights = [k.broadcast(left + line * rank + r) for line in lines]
            for j, v in enumerate(vectors):
                entries = k.load(right + r * right_row + q + v, mask)
                for weight, totals in zip(weights, sums, strict=True):
                    k.add_product(totals[j], entries, weight)
        for i, (line, totals) in enumerate(zip(lines, sums, strict=True)):
            with k.builder.if_then(top + i < rows):
                squares = k.accumulator()
                for v, total in zip(vectors, totals, strict=True):
                    entries = k.load(x + line * columns + q + v, mask)
                    difference = k.builder.fsub(entries, k.builder.load(total))
                    k.add_product(squares, difference, difference)
                k.store(out, k.builder.fadd(k.load(out), k.builder.load(squares)))

    with k.loop(0, columns, chunk) as start, k.loop(0, rows, height) as top:
        stop = (start + chunk).at_most(columns)
        whole = stop - (stop - start) % strip
        with k.loop(start, whole, strip) as q:
            tile(top, q, range(0, strip, k.lanes), None)
        with k.loop(whole, stop, k.lanes) as q:
            tile(top, q, range(1), k.first_lanes(stop - q))
    return k
