"""The passes that compute a model's entries, y[i, q] = sum over r of left[i, r] * right[r, q]."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from parcpd.kernels.cpu import DEPTH, Cpu
from parcpd.kernels.loops.jit import Int, Kernel, Value
from parcpd.kernels.machine_code import compiled


@compiled
def reconstruction_kernel(cpu: Cpu, stored: str) -> Kernel:
    """x = y."""
    k = Kernel(cpu, "float64", [stored, "float64", "float64"], 5)
    for places, entries, mask in _rows_of_tiles(k):
        for place, entry in zip(places, entries, strict=True):
            k.store(k.arrays[0] + place, entry, mask)
    return k


@compiled
def residual_kernel(cpu: Cpu, stored: str, masked: bool) -> Kernel:
    """out += the lanes of the sum of (x - y)^2, where `observed` if `masked`."""
    k = Kernel(cpu, "float64", [stored, "float64", "float64", "float64", "bool"], 5)
    x, _, _, out, observed = k.arrays
    for places, entries, mask in _rows_of_tiles(k):
        squares = k.accumulator()
        for place, entry in zip(places, entries, strict=True):
            difference = k.builder.fsub(k.load(x + place, mask), entry)
            if masked:
                difference = k.builder.fmul(difference, k.load(observed + place, mask))
            k.add_product(squares, difference, difference)
        k.store(out, k.builder.fadd(k.load(out), k.builder.load(squares)))
    return k


def _rows_of_tiles(k: Kernel) -> Iterator[tuple[list[Int], list[Value], Value]]:
    """Emit the loops. Yields, for a row of a register tile, indices into x, y there, and a mask."""
    x, left, right = k.arrays[:3]
    rows, columns, rank, right_row, chunk = k.integers
    strip, height = DEPTH * k.lanes, k.cpu.tile_columns

    def tile(q: Int, vectors: range, mask: Value) -> Iterator[tuple[list[Int], list[Value], Value]]:
        # Rows past the end repeat the last one, and are not yielded.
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
                places = [line * columns + q + v for v in vectors]
                yield places, list(map(k.builder.load, totals)), mask

    with k.loop(0, columns, chunk) as start, k.loop(0, rows, height) as top:
        stop = (start + chunk).at_most(columns)
        whole = stop - (stop - start) % strip
        with k.loop(start, whole, strip) as q:
            yield from tile(q, range(0, strip, k.lanes), None)
        with k.loop(whole, stop, k.lanes) as q:
            yield from tile(q, range(1), k.first_lanes(stop - q))
