"""The pass that contracts the first and last of three axes, with vectors along the rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.dense.tile_loops import column_tiles, total_columns
from parcpd.kernels.jit.builder import Int, Kernel, Pointer, Value
from parcpd.kernels.jit.cpu import LINE_BYTES, Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature

UNROLLED = 2


def _signature(
    cpu: Cpu, source: str, dtype: str, width: int, fetches: int, group: int, whole_rows: bool
) -> Signature:
    def packed_weights(n: Any) -> tuple[int, int]:
        vectors = total_columns(width, n.wide, n.tiles) * n.pages * ceil_div(n.columns, group)
        return 1, vectors * cpu.lanes(dtype)

    arrays = {
        "x": Operand(
            source, lambda n: (n.pages, n.length, n.columns), lambda n: (n.x_page, n.columns, 1)
        ),
        "w": Operand(dtype, packed_weights),
        "out": Operand(
            dtype, lambda n: (n.rank, n.length), lambda n: (n.out_rank, 1), written=True
        ),
    }
    integers = "pages length columns x_page out_rank rank tiles wide band chunk lead"
    return Signature(arrays, integers.split(), dtype)


@compiled(_signature)
def outer_kernel(
    k: Kernel, source: str, dtype: str, width: int, fetches: int, group: int, whole_rows: bool
) -> None:
    """out[r, j] = sum over p and q of x[p, j, q] * w[p, q, r].

    A vector of `w` holds `group` values of q for each of its ranks. The weights of `band` values
    of p and `chunk` of q stay in cache while j runs, and each tile prefetches `fetches` rows,
    `lead` rows ahead. If a chunk has `whole_rows`, those are one run of memory.
    """
    x, w, out = k.arrays
    pages, length, columns, x_page, out_rank, rank, tiles, wide, band, chunk, lead = k.integers
    height, groups = k.cpu.tile_rows, (columns + (group - 1)) // group

    line = LINE_BYTES // np.dtype(source).itemsize

    def fetch(rows: list[Pointer], q: Int) -> None:
        if whole_rows:
            for offset in range(0, fetches * group * UNROLLED, line):
                k.prefetch(rows[0] + q * fetches + offset)
        else:
            for row in rows:
                k.prefetch(row + q)

    def step(rows: list[Pointer], w: Pointer, g: Int, sums: list[list[Value]], mask: Value) -> None:
        weights = [k.load(w + (g * len(sums) + c) * k.lanes) for c in range(len(sums))]
        for i, row in enumerate(rows):
            entries = k.broadcast_group(row + g * group, group, mask)
            for weight, totals in zip(weights, sums, strict=True):
                k.add_product(totals[i], entries, weight)

    def along_rows(
        rows: list[Pointer], fetched: list[Pointer], w: Pointer, sums: list[list[Value]]
    ) -> None:
        whole = (stop - (stop - start) % (UNROLLED * group)) // group
        with k.loop(start // group, whole, UNROLLED) as g:
            fetch(fetched, g * group)
            for later in range(UNROLLED):
                step(rows, w, g + later, sums, None)
        fetch(fetched, whole * group if whole_rows else stop - 1)
        with k.loop(whole, (stop + (group - 1)) // group) as g:
            step(rows, w, g, sums, k.first_lanes(stop - g * group, group) if group > 1 else None)

    def add_to_out(sums: list[Value], first_rank: Int, j: Int, earlier: Value) -> None:
        present, totals = k.first_lanes(length - j, height), list(map(k.builder.load, sums))
        for lane, dots in enumerate(k.transposed(totals, group)):
            with k.builder.if_then(first_rank + lane < rank):
                place = out + (first_rank + lane) * out_rank + j
                k.prefetch(place + 2 * k.lanes)
                k.store(place, k.builder.fadd(dots, k.load(place, earlier)), present)

    with k.loop(0, pages, band) as first, k.loop(0, columns, chunk) as start:
        last, stop = (first + band).at_most(pages), (start + chunk).at_most(columns)
        with k.loop(0, length, height) as j:
            # Rows past the end repeat the last one, and are masked out when stored.
            offsets = [(j + i).at_most(length - 1) * columns for i in range(height)]
            earlier = k.first_lanes(k.choose(first + start > 0, length - j, 0), height)
            for tile, v, count in column_tiles(k, width, wide, tiles):
                sums = [[k.accumulator() for _ in offsets] for _ in range(count)]
                ahead = [j + lead + (tile * fetches + i) % height for i in range(fetches)]
                with k.loop(first, last) as p:
                    page, w_page = x + p * x_page, w + (v * pages + p * count) * groups * k.lanes
                    rows = [page + offset for offset in offsets]
                    along_rows(rows, [page + row * columns for row in ahead], w_page, sums)
                for c, totals in enumerate(sums):
                    add_to_out(totals, (v + c) * (k.lanes // group), j, earlier)
