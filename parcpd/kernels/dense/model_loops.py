"""The passes that compute a model's entries, y[i, q] = sum over r of left[i, r] * right[r, q]."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from parcpd.kernels.jit.builder import Int, Kernel, Value
from parcpd.kernels.jit.cpu import DEPTH, LINE_BYTES, Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature

INTEGERS = "rows", "columns", "rank", "right_row", "chunk"
# A row of a register tile: its number, its vectors' indices into x, y there, and their lanes' mask.
TileRow = tuple[Int, list[Int], list[Value], Value]


def halves_operands(dtype: str = "float64") -> dict[str, Operand]:
    return {
        "left": Operand(dtype, lambda n: (n.rows, n.rank)),
        "right": Operand(dtype, lambda n: (n.rank, n.columns), lambda n: (n.right_row, 1)),
    }


def _reconstruction_signature(cpu: Cpu, stored: str) -> Signature:
    x = Operand(stored, lambda n: (n.rows, n.columns), written=True)
    return Signature({"x": x, **halves_operands()}, INTEGERS)


def _residual_signature(cpu: Cpu, stored: str) -> Signature:
    x = Operand(stored, lambda n: (n.rows, n.columns))
    out = Operand("float64", lambda n: (cpu.lanes("float64"),), written=True)
    return Signature({"x": x, **halves_operands(), "out": out}, INTEGERS)


@compiled(_reconstruction_signature)
def reconstruction_kernel(k: Kernel, stored: str) -> None:
    """Overwrite x with y."""
    for _, places, entries, mask in rows_of_tiles(k, lambda row: row * k.integers[1]):
        for place, entry in zip(places, entries, strict=True):
            k.store(k.arrays[0] + place, entry, mask)


@compiled(_residual_signature)
def residual_kernel(k: Kernel, stored: str) -> None:
    """Add the sum of (x - y)^2, spread over a vector's lanes, to `out`."""
    x, _, _, out = k.arrays
    for _, places, entries, mask in rows_of_tiles(k, lambda row: row * k.integers[1]):
        squares = k.accumulator()
        for place, entry in zip(places, entries, strict=True):
            difference = k.builder.fsub(k.load(x + place, mask), entry)
            k.add_product(squares, difference, difference)
        k.store(out, k.builder.fadd(k.load(out), k.builder.load(squares)))


def rows_of_tiles(k: Kernel, start_of: Callable[[Int], Int]) -> Iterator[TileRow]:
    """Emit the loops that compute y, whose rows begin in x at the indices that `start_of` gives."""
    x, left, right = k.arrays[:3]
    rows, columns, rank, right_row, chunk = k.integers[: len(INTEGERS)]
    strip, height = DEPTH * k.lanes, k.cpu.tile_columns

    def tile(q: Int, vectors: range, mask: Value) -> Iterator[TileRow]:
        sums = [[k.accumulator() for _ in vectors] for _ in lines]
        for row in below:
            for v in range(0, vectors.stop, LINE_BYTES // np.dtype(x.dtype).itemsize):
                k.prefetch(row + q + v)
        with k.loop(0, rank) as r:
            weights = [k.broadcast(row + r) for row in left_rows]
            for j, v in enumerate(vectors):
                entries = k.load(right + r * right_row + q + v, mask)
                for weight, totals in zip(weights, sums, strict=True):
                    k.add_product(totals[j], entries, weight)
        for i, (line, totals) in enumerate(zip(lines, sums, strict=True)):
            with k.builder.if_then(top + i < rows):
                places = [firsts[i] + q + v for v in vectors]
                yield line, places, list(map(k.builder.load, totals)), mask

    with k.loop(0, columns, chunk) as start, k.loop(0, rows, height) as top:
        # Rows past the end repeat the last one, and are not yielded.
        lines = [(top + i).at_most(rows - 1) for i in range(height)]
        firsts, left_rows = list(map(start_of, lines)), [left + line * rank for line in lines]
        below = [x + start_of((line + height).at_most(rows - 1)) for line in lines]
        stop = (start + chunk).at_most(columns)
        whole = stop - (stop - start) % strip
        with k.loop(start, whole, strip) as q:
            yield from tile(q, range(0, strip, k.lanes), None)
        last = stop - (stop - start) % k.lanes  # a masked store takes AMD's cores many cycles
        with k.loop(whole, last, k.lanes) as q:
            yield from tile(q, range(1), None)
        with k.builder.if_then(last < stop):
            yield from tile(last, range(1), k.first_lanes(stop - last))
