"""The compiled loops over entries that are sorted into rows.

An entry names a row of each of some matrices, and k is the elementwise product of those rows. Each
loop is compiled for its rank and its types, so that k stays in vector registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.jit.builder import Int, Kernel, Pointer, Value
from parcpd.kernels.jit.cpu import LINE_BYTES, TILE_VECTORS, Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature
from parcpd.kernels.sparse import BATCH, systems_room

LOOKAHEAD = 24  # entries, whose rows are fetched early
PANEL_VECTORS = 8  # of a row, summed at once
# For each matrix: its type, that of its indices, and whether it is too large for the cache.
type Gathers = tuple[tuple[str, str, bool], ...]


def _signature(
    rank: int, gathers: Gathers, sets: int = 1, dtype: str = "float64", **others: Operand
) -> Signature:
    """Row i has the entries from starts[i] to starts[i + 1]. The arithmetic is in `dtype`."""

    def matrix(j: int) -> Operand:
        return Operand(gathers[j][0], lambda n: (getattr(n, f"length_{j}"), rank))

    arrays = {"starts": Operand("int64", lambda n: (n.rows + 1,))}
    for j, (_, index_type, _) in enumerate(gathers):
        arrays[f"indices_{j}"] = Operand(index_type, lambda n: (n.entries,))
    arrays |= {f"matrix_{s}_{j}": matrix(j) for s in range(sets) for j in range(len(gathers))}
    lengths = [f"length_{j}" for j in range(len(gathers))]
    return Signature(arrays | others, ["rows", "entries", *lengths], dtype)


class _Rows:
    """Emits the loop over the rows, and each entry's k."""

    def __init__(self, k: Kernel, rank: int, gathers: Gathers) -> None:
        self.k, self.rank, self.gathers = k, rank, gathers
        self.offsets = range(0, rank, k.lanes)

    def __iter__(self) -> Iterator[tuple[Int, Int, Int]]:
        starts = self.k.arrays[0]
        with self.k.without_subnormals(), self.k.loop(0, self.k.integers[0]) as row:
            yield row, self.k.load_index(starts + row), self.k.load_index(starts + row + 1)

    def mask(self, offset: int) -> Value:
        return self.k.first_lanes(self.rank - offset) if offset + self.k.lanes > self.rank else None

    def vectors(self, row: Pointer, offsets: Sequence[int]) -> list[Value]:
        return [self.k.load(row + offset, self.mask(offset)) for offset in offsets]

    def product(self, entry: Int, offsets: Sequence[int], of_set: int = 0) -> list[Value]:
        k, count, rows = self.k, len(self.gathers), []
        for j, (dtype, _, is_far) in enumerate(self.gathers):
            indices, matrix = k.arrays[1 + j], k.arrays[1 + (1 + of_set) * count + j]
            rows.append(self.vectors(matrix + k.load_index(indices + entry) * self.rank, offsets))
            if is_far:
                later = (entry + LOOKAHEAD).at_most(k.integers[1] - 1)
                ahead = matrix + k.load_index(indices + later) * self.rank
                for offset in offsets[:: max(1, LINE_BYTES // np.dtype(dtype).itemsize // k.lanes)]:
                    k.prefetch(ahead + offset)
        return [reduce(k.builder.fmul, vectors) for vectors in zip(*rows, strict=True)]


def _sums_signature(
    cpu: Cpu, rank: int, gathers: Gathers, dtype: str, stored: str | None, together: int
) -> Signature:
    return _signature(
        rank,
        gathers,
        dtype=dtype,
        values=Operand(stored or "float64", lambda n: (n.entries if stored else 0,)),
        scale=Operand("float64", lambda n: (1,)),
        out=Operand(dtype, lambda n: (n.rows, rank), written=True),
    )


@compiled(_sums_signature)
def sums_kernel(
    k: Kernel, rank: int, gathers: Gathers, dtype: str, stored: str | None, together: int
) -> None:
    """out[i] = scale * the sum of value * k over row i. With none `stored`, the values are 1.

    Entries are taken `together`, each into its own sums, so that none waits for the one before.
    """
    rows, (values, scale, out), builder = _Rows(k, rank, gathers), k.arrays[-3:], k.builder
    factor = k.broadcast(scale)

    def add(entry: Int, offsets: range, sums: list[Value]) -> None:
        value = k.broadcast(values + entry) if stored else k.vector(1.0)
        for total, vector in zip(sums, rows.product(entry, offsets), strict=True):
            k.add_product(total, vector, value)

    for row, begin, end in rows:
        for first in range(0, len(rows.offsets), PANEL_VECTORS):
            offsets = rows.offsets[first : first + PANEL_VECTORS]
            sums = [[k.accumulator() for _ in offsets] for _ in range(together)]
            whole = end - (end - begin) % together
            with k.loop(begin, whole, together) as entry:
                for step, own in enumerate(sums):
                    add(entry + step, offsets, own)
            if together > 1:
                with k.loop(whole, end) as entry:
                    add(entry, offsets, sums[0])
            for offset, *totals in zip(offsets, *sums, strict=True):
                total = reduce(builder.fadd, map(builder.load, totals))
                k.store_first(out + row * rank + offset, builder.fmul(total, factor), rank - offset)


def _scatter_signature(cpu: Cpu, rank: int, gathers: Gathers, stored: str) -> Signature:
    values, dtype = Operand(stored, lambda n: (n.entries,)), gathers[0][0]
    own = Operand(dtype, lambda n: (n.rows, rank))
    return _signature(rank, gathers, dtype=dtype, values=values, own=own)


@compiled(_scatter_signature)
def scatter_kernel(k: Kernel, rank: int, gathers: Gathers, stored: str) -> None:
    """For each entry of row i, add value * own[i] to the row that it names of the one matrix."""
    rows, (_, indices, matrix, values, own) = _Rows(k, rank, gathers), k.arrays
    for row, begin, end in rows:
        vectors = rows.vectors(own + row * rank, rows.offsets)
        with k.loop(begin, end) as entry:
            value, target = (
                k.broadcast(values + entry),
                matrix + k.load_index(indices + entry) * rank,
            )
            totals = map(k.variable, rows.product(entry, rows.offsets))
            for offset, total, vector in zip(rows.offsets, totals, vectors, strict=True):
                k.add_product(total, vector, value)
                k.store_first(target + offset, k.builder.load(total), rank - offset)


def _entries_signature(cpu: Cpu, rank: int, gathers: Gathers) -> Signature:
    own = Operand("float64", lambda n: (n.rows, rank))
    return _signature(
        rank, gathers, own=own, out=Operand("float64", lambda n: (n.entries,), written=True)
    )


@compiled(_entries_signature)
def entries_kernel(k: Kernel, rank: int, gathers: Gathers) -> None:
    """For each entry of row i, out = own[i] @ k."""
    rows, (own, out) = _Rows(k, rank, gathers), k.arrays[-2:]
    for row, begin, end in rows:
        weights = rows.vectors(own + row * rank, rows.offsets)
        with k.loop(begin, end) as entry:
            total = k.accumulator()
            for pair in zip(weights, rows.product(entry, rows.offsets), strict=True):
                k.add_product(total, *pair)
            k.store_one(out + entry, k.lane_sum(k.builder.load(total)))


def _systems_signature(
    cpu: Cpu, rank: int, gathers: Gathers, sets: int, stored: str, curved: bool
) -> Signature:
    return _signature(
        rank,
        gathers,
        sets,
        slopes=Operand(stored, lambda n: (n.entries,)),
        curvatures=Operand("float64", lambda n: (n.entries * curved,)),
        room=Operand("float64", lambda n: (systems_room(rank),), written=True),
        out=Operand("float64", lambda n: (n.rows, rank + 1, rank), written=True),
    )


@compiled(_systems_signature)
def systems_kernel(
    k: Kernel, rank: int, gathers: Gathers, sets: int, stored: str, curved: bool
) -> None:
    """out[i] is the sum of outer((curvature * k, slope), l) over row i.

    l is the k of the last set of matrices. A batch of entries is written out as two small matrices,
    whose product is added to the sums. With one set they are symmetric, and half are computed.
    """
    rows, (slopes, curvatures, left, out) = _Rows(k, rank, gathers), k.arrays[-4:]
    offsets, builder, lanes, width = (
        rows.offsets,
        k.builder,
        k.lanes,
        ceil_div(rank + 1, k.lanes) * k.lanes,
    )
    right = left + BATCH * width if curved or sets > 1 else left
    sums = left + 2 * BATCH * width

    def write_out(entry: Int, place: Int) -> None:
        vectors = rows.product(entry, offsets)
        if right is not left:
            others = rows.product(entry, offsets, 1) if sets > 1 else vectors
            for offset, vector in zip(offsets, others, strict=True):
                k.store(right + place + offset, vector)
        for offset, vector in zip(offsets, vectors, strict=True):
            weighted = builder.fmul(vector, k.broadcast(curvatures + entry)) if curved else vector
            k.store(left + place + offset, weighted)
        k.store_one(left + place + rank, k.load_one(slopes + entry))

    def add_tile(top: Int, first: Int, vectors: int, count: Int) -> None:
        """To `lanes` lines from `top`, and so many vectors from the column `first`."""
        columns = range(0, vectors * lanes, lanes)
        places = [[sums + (top + i) * width + first + c for c in columns] for i in range(lanes)]
        totals = [[k.variable(k.load(place)) for place in line] for line in places]
        with k.loop(0, count * width, width) as at:
            entries = [k.load(right + at + first + c) for c in columns]
            for i, line in enumerate(totals):
                weight = k.broadcast(left + at + top + i)
                for total, vector in zip(line, entries, strict=True):
                    k.add_product(total, vector, weight)
        for place, total in zip(chain(*places), chain(*totals), strict=True):
            k.store(place, builder.load(total))

    def add_product(count: Int) -> None:
        with k.loop(0, width, lanes) as top:
            needed = (top + (lanes if sets == 1 else width)).at_most(len(offsets) * lanes)
            whole = needed - needed % (TILE_VECTORS * lanes)
            with k.loop(0, whole, TILE_VECTORS * lanes) as first:
                add_tile(top, first, TILE_VECTORS, count)
            for vectors in range(1, TILE_VECTORS):
                with builder.if_then((needed - whole).equals(vectors * lanes)):
                    add_tile(top, whole, vectors, count)

    for row, begin, end in rows:
        with k.loop(0, width * width, lanes) as at:
            k.store(sums + at, k.zero)
        with k.loop(begin, end, BATCH) as first:
            count = (end - first).at_most(BATCH)
            with k.loop(0, count) as number:
                write_out(first + number, number * width)
            add_product(count)
        with k.loop(0, rank + 1) as i, k.loop(0, rank) as j:
            at = k.choose(i < j, j * width + i, i * width + j) if sets == 1 else i * width + j
            k.store_one(out + (row * (rank + 1) + i) * rank + j, k.load_one(sums + at))
