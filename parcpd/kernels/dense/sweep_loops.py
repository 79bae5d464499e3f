"""A whole least-squares sweep of a small tensor in one call, where Python would take the time.

Modes are numbered as they are stored, and x is the matrix between their two halves. Every other
matrix has `width` columns: the rank, and then zeros up to whole vectors.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from parcpd.kernels.jit.builder import Int, Kernel, Pointer, Value
from parcpd.kernels.jit.cpu import TILE_VECTORS, Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Extents, Operand, Signature

PASS_ROWS = 4  # of a register tile


def _signature(cpu: Cpu, stored: str) -> Signature:
    def written(shape: Extents) -> Operand:
        return Operand("float64", shape, written=True)

    arrays = {
        "x": Operand(stored, lambda n: (n.rows, n.columns)),
        "starts": Operand("int64", lambda n: (n.order + 1,)),  # of each mode's rows of `factors`
        "turns": Operand("int64", lambda n: (n.order,)),  # the modes, in the order of the updates
        "settings": Operand("float64", lambda n: (2,)),  # the shift, and a scale for x
        "factors": written(lambda n: (n.factor_rows, n.width)),
        "grams": written(lambda n: (n.order, n.rank, n.width)),
        "weights": written(lambda n: (n.order, n.width)),  # after each mode's update
        "pivots": written(lambda n: (n.order, n.width)),
        "overlaps": written(lambda n: (n.width,)),  # each component's part of <X, Y>
        "squares": written(lambda n: (2, n.rank, n.width)),
        "room": written(lambda n: (4, max(n.rows, n.columns), n.width)),
    }
    integers = "rank", "width", "rows", "columns", "order", "split", "factor_rows"
    return Signature(arrays, integers)


@compiled(_signature)
def sweep_kernel(k: Kernel, stored: str) -> None:
    """Overwrite the factors, which have unit columns, and their Gram matrices."""
    x, starts, turns, settings, factors, grams, weights, pivots, overlaps, Z, room = k.arrays
    rank, width, rows, columns, order, split, _ = k.integers
    emit, tallest = _Matrices(k, starts, factors), k.choose(rows > columns, rows, columns) * width
    partial, before, after, M = (room + tallest * number for number in range(4))
    inverse = Z + rank * width

    with k.loop(0, order) as turn:
        mode = k.load_index(turns + turn)
        is_left, A, length = mode < split, emit.factor(mode), emit.length(mode)
        low, high = k.choose(is_left, 0, split), k.choose(is_left, split, order)
        was_left = k.load_index(turns + k.choose(turn > 0, turn - 1, 0)) < split
        with k.builder.if_then(k.builder.or_(turn.equals(0), k.builder.xor(is_left, was_left))):
            depth = emit.khatri_rao(
                after, k.choose(is_left, split, 0), k.choose(is_left, order, split)
            )
            steps = k.choose(is_left, columns, 1), k.choose(is_left, 1, columns)
            emit.tiled_product(partial, x, steps, after, k.choose(is_left, rows, columns), depth)
        pages, run = emit.khatri_rao(before, low, mode), emit.khatri_rao(after, mode + 1, high)
        for j, v in emit.vectors(length):
            total = k.accumulator()
            with k.loop(0, pages) as p:
                inner = k.accumulator()
                with k.loop(0, run) as q:
                    entries = k.load(partial + ((p * length + j) * run + q) * width + v)
                    k.add_product(inner, entries, k.load(after + q * width + v))
                k.add_product(total, k.builder.load(inner), k.load(before + p * width + v))
            k.store(
                M + j * width + v, k.builder.fmul(k.builder.load(total), k.broadcast(settings + 1))
            )
        emit.system(Z, inverse, grams, mode, order, settings)
        emit.invert(inverse, pivots + mode * width)
        emit.solve(A, M, Z, inverse, before, length)
        for _, v in emit.vectors(1):
            total = k.accumulator()
            with k.loop(0, length * width, width) as row:
                k.add_product(total, k.load(A + row + v), k.load(M + row + v))
            k.store(overlaps + v, k.builder.load(total))
        emit.normalise(A, grams + mode * rank * width, weights + mode * width, before, length)


class _Matrices:
    """Emits the steps of an update."""

    def __init__(self, k: Kernel, starts: Pointer, factors: Pointer) -> None:
        self.k, self.builder, self.starts, self.factors = k, k.builder, starts, factors
        self.rank, self.width = k.integers[:2]

    def factor(self, mode: Int) -> Pointer:
        return self.factors + self.k.load_index(self.starts + mode) * self.width

    def length(self, mode: Int) -> Int:
        return self.k.load_index(self.starts + mode + 1) - self.k.load_index(self.starts + mode)

    def vectors(self, rows: Int | int) -> Iterator[tuple[Int, Int]]:
        """Each row, and the first column of each of its vectors."""
        with self.k.loop(0, rows) as i, self.k.loop(0, self.width, self.k.lanes) as v:
            yield i, v

    def khatri_rao(self, out: Pointer, low: Int, high: Int) -> Int:
        """Of the modes in that range. It gives the number of rows."""
        k, width, count = self.k, self.width, self.k.variable(self.k.constant(1).value)
        for _, v in self.vectors(1):
            k.store(out + v, k.vector(1.0))
        with k.loop(low, high) as mode:
            done, A, length = (
                Int(k.builder, k.builder.load(count)),
                self.factor(mode),
                self.length(mode),
            )
            # From the last row back, so that each is read before it is overwritten.
            with k.loop(0, done) as back, k.loop(0, width, k.lanes) as v:
                row = done - back - 1
                earlier = k.load(out + row * width + v)
                with k.loop(0, length * width, width) as j:
                    product = k.builder.fmul(earlier, k.load(A + j + v))
                    k.store(out + row * length * width + j + v, product)
            k.builder.store((done * length).value, count)
        return Int(k.builder, k.builder.load(count))

    def tiled_product(
        self, out: Pointer, x: Pointer, steps: tuple[Int, Int], w: Pointer, rows: Int, depth: Int
    ) -> None:
        """out = x @ w, where x's rows and columns are those `steps` apart."""
        k, width = self.k, self.width
        with k.loop(0, rows, PASS_ROWS) as top, k.loop(0, width, TILE_VECTORS * k.lanes) as first:
            lines = [(top + i).at_most(rows - 1) for i in range(PASS_ROWS)]  # the last may repeat
            for count in range(1, TILE_VECTORS + 1):
                with k.builder.if_then(
                    ((width - first) // k.lanes).at_most(TILE_VECTORS).equals(count)
                ):
                    columns = [first + k.lanes * number for number in range(count)]
                    sums = self._sums(
                        [x + i * steps[0] for i in lines], steps[1], w, columns, depth
                    )
                    for line, totals in zip(lines, sums, strict=True):
                        for v, total in zip(columns, totals, strict=True):
                            k.store(out + line * width + v, total)

    def system(
        self, Z: Pointer, copy: Pointer, grams: Pointer, mode: Int, order: Int, shift: Pointer
    ) -> None:
        k, width = self.k, self.width
        for r, v in self.vectors(self.rank):
            product = k.variable(k.vector(1.0))
            with k.loop(0, order) as other, k.builder.if_then(k.builder.not_(other.equals(mode))):
                entries = k.load(grams + (other * self.rank + r) * width + v)
                k.builder.store(k.builder.fmul(k.builder.load(product), entries), product)
            k.add_product(product, self._unit(r, v), k.broadcast(shift))
            for target in Z, copy:
                k.store(target + r * width + v, k.builder.load(product))

    def invert(self, Z: Pointer, pivots: Pointer) -> None:
        """In place, by Gauss and Jordan. Z is positive definite, so no rows need change places."""
        k, width, builder = self.k, self.width, self.builder
        with k.loop(0, self.rank) as r:
            row = Z + r * width
            pivot = k.broadcast(row + r)
            k.store_one(pivots + r, k.first_lane(pivot))
            for _, v in self.vectors(1):
                entries = builder.select(self._is_column(r, v), k.vector(1.0), k.load(row + v))
                k.store(row + v, builder.fdiv(entries, pivot))
            with k.loop(0, self.rank) as i, builder.if_then(builder.not_(i.equals(r))):
                multiple = k.broadcast(Z + i * width + r)
                for _, v in self.vectors(1):
                    entries = builder.select(
                        self._is_column(r, v), k.zero, k.load(Z + i * width + v)
                    )
                    taken = builder.fmul(multiple, k.load(row + v))
                    k.store(Z + i * width + v, builder.fsub(entries, taken))

    def solve(
        self, A: Pointer, M: Pointer, Z: Pointer, inverse: Pointer, residual: Pointer, rows: Int
    ) -> None:
        """A = M @ inverse, refined once."""
        k = self.k
        for at, product in self._times(M, inverse, rows):
            k.store(A + at, product)
        for at, product in self._times(A, Z, rows):
            k.store(residual + at, k.builder.fsub(k.load(M + at), product))
        for at, product in self._times(residual, inverse, rows):
            k.store(A + at, k.builder.fadd(k.load(A + at), product))

    def normalise(
        self, A: Pointer, gram: Pointer, norms: Pointer, inverses: Pointer, rows: Int
    ) -> None:
        k, width, builder = self.k, self.width, self.builder
        self.tiled_product(gram, A, (k.constant(1), width), A, self.rank, rows)
        with k.loop(0, self.rank) as r:
            k.store_one(norms + r, k.first_lane(k.square_root(k.broadcast(gram + r * width + r))))
        for _, v in self.vectors(1):
            reciprocal = builder.fdiv(k.vector(1.0), k.load(norms + v))
            k.store(inverses + v, builder.select(k.first_lanes(self.rank - v), reciprocal, k.zero))
        for i, v in self.vectors(rows):
            k.store(
                A + i * width + v, builder.fmul(k.load(A + i * width + v), k.load(inverses + v))
            )
        for r, v in self.vectors(self.rank):
            terms = k.broadcast(inverses + r), k.load(inverses + v), k.load(gram + r * width + v)
            k.store(gram + r * width + v, reduce(builder.fmul, terms))

    def _times(self, A: Pointer, square: Pointer, rows: Int) -> Iterator[tuple[Int, Value]]:
        """Each vector of A @ square, with its place."""
        for i, v in self.vectors(rows):
            sums = self._sums([A + i * self.width], 1, square, [v], self.rank)
            yield i * self.width + v, sums[0][0]

    def _sums(
        self, lines: list[Pointer], step: Int | int, w: Pointer, columns: list[Int], depth: Int
    ) -> list[list[Value]]:
        """For each line, its product with the vectors of w at those columns."""
        k = self.k
        sums = [[k.accumulator() for _ in columns] for _ in lines]
        with k.loop(0, depth) as q:
            vectors = [k.load(w + q * self.width + v) for v in columns]
            for line, totals in zip(lines, sums, strict=True):
                entry = k.broadcast(line + q * step)
                for total, vector in zip(totals, vectors, strict=True):
                    k.add_product(total, entry, vector)
        return [list(map(k.builder.load, totals)) for totals in sums]

    def _is_column(self, r: Int, v: Int) -> Value:
        """Which lane, if any, of the vector from column v is column r."""
        return self.builder.xor(self.k.first_lanes(r - v + 1), self.k.first_lanes(r - v))

    def _unit(self, r: Int, v: Int) -> Value:
        return self.builder.select(self._is_column(r, v), self.k.vector(1.0), self.k.zero)
