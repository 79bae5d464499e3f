"""Entries sorted into rows, and the three sums that fits take over them.

Each entry names a row of some matrices, and k is the elementwise product of those rows.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError
from parcpd.kernels.jit.signature import address_of
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.sparse import systems_room
from parcpd.kernels.sparse.sorting import sorted_into_rows
from parcpd.kernels.tall import is_tall
from parcpd.kernels.workers import in_turns, worker_count

HEAVINESS = 128  # NumPy takes about so many times as long for a listed entry as for a dense one
CACHE_BYTES = 1 << 20  # rows of a larger matrix are fetched ahead
TURNS, LEAST_TURN = 6, 1 << 15  # for each thread, so that none waits long; and entries in one
ROW_COST = 4  # in entries
PADDED_BYTES = 32
LONG_ROW = 16  # entries, from which two are taken at once
PIECE_NUMBERS = 1 << 18  # that NumPy holds at once, where nothing is compiled
NOTHING = np.empty(0)


class EntryRows:
    """Row i has the entries from starts[i] to starts[i + 1]. With no `values`, all are 1.

    `indices` are trusted to lie within their matrices.
    """

    def __init__(self, starts: Array, indices: Sequence[Array], values: Array | None) -> None:
        self.starts, self.indices, self.values = starts, indices, values
        self.rows, self.count = len(starts) - 1, int(starts[-1])
        self._known_parts: dict[int, list[slice]] = {}

    @classmethod
    def sorted_by(
        cls,
        mode: int,
        indices: Sequence[Array],
        lengths: Sequence[int],
        values: Array | None,
    ) -> EntryRows:
        """By one list of indices. Within a row, the entries keep their order."""
        columns = [*indices[:mode], *indices[mode + 1 :], *([] if values is None else [values])]
        starts, columns = sorted_into_rows(indices[mode], lengths[mode], columns)
        return cls(starts, columns[: len(indices) - 1], None if values is None else columns[-1])

    @counts_as("contraction")
    def sums(self, matrices: Sequence[Array], out: Array, scale: float = 1) -> Array:
        """Fill `out` with `scale` times each row's sum of value * k, computed in its type."""
        rank, values = out.shape[1], self.values
        # Whole vectors are gathered sooner, and nearby ranks then share a kernel.
        spare = -rank % (PADDED_BYTES // out.itemsize)
        is_padded = spare and not any(map(is_tall, (out, *matrices)))
        width = rank + spare if is_padded else rank
        padded = [A if is_tall(A) else _aligned(A, out.dtype, width) for A in matrices]
        sums = aligned_empty((self.rows, width), out.dtype) if is_padded else out
        is_short = width * out.itemsize <= 128 and self.count >= LONG_ROW * self.rows
        variant = _name(out), None if values is None else _name(values), 1 + is_short
        numbers = NOTHING if values is None else values, np.array([scale], float)
        if self._ran("sums_kernel", variant, [padded], lambda rows: (*numbers, sums[rows])):
            if is_padded:
                out[...] = sums[:, :rank]
        else:
            out[...] = 0
            for entries, rows in self._pieces(rank):
                k = self._product(matrices, entries)
                _add(out, rows, k if values is None else k * values[entries, None])
            out *= scale
        return out

    @counts_as("contraction")
    def scattered(self, own: Array, out: Array) -> Array:
        """The transposed product: `out` sums value * own[i] in the row that each entry names."""
        assert self.values is not None
        values, kernel = self.values, self._kernel("scatter_kernel", [out], self.values.dtype.name)
        if kernel is None:
            out[...] = 0
            for entries, rows in self._pieces(out.shape[1]):
                np.add.at(out, self.indices[0][entries], values[entries, None] * own[rows])
            return out
        own = np.ascontiguousarray(own, out.dtype)
        # Each part has its own sums, so that the result does not depend on who is faster.
        parts = self._parts(worker_count() * (2 if out.nbytes < CACHE_BYTES else 1))

        def run(number: int) -> Array:
            rows, sums = parts[number], aligned_empty(out.shape, out.dtype) if number else out
            sums[...] = 0
            sizes = rows.stop - rows.start, self.count, len(out)
            kernel(self.starts[rows.start :], *self.indices, sums, values, own[rows], *sizes)
            return sums

        for sums in in_turns(run, len(parts), self.count * out.shape[1])[1:]:
            out += sums
        return out

    @counts_as("contraction")
    def entries(self, own: Array, matrices: Sequence[Array]) -> Array:
        """For each entry of row i, own[i] @ k."""
        out = np.empty(self.count)
        if not self._ran("entries_kernel", (), [matrices], lambda rows: (own[rows], out)):
            for entries, rows in self._pieces(own.shape[1]):
                out[entries] = np.vecdot(own[rows], self._product(matrices, entries))
        return out

    @counts_as("contraction")
    def systems(
        self, sets: Sequence[Sequence[Array]], slopes: Array, curvatures: Array | None = None
    ) -> Array:
        """For each row, the sum of curvature * outer(k, l), and below it that of slope * l.

        k comes from the first set of matrices, and l from the last.
        """
        rank, curved = sets[0][0].shape[1], curvatures is not None
        out = np.empty((self.rows, rank + 1, rank))
        numbers = slopes, NOTHING if curvatures is None else curvatures
        variant = len(sets), slopes.dtype.name, curved

        def others(rows: slice) -> tuple[Array, ...]:
            room = aligned_empty((systems_room(rank),), float)
            room[...] = 0
            return *numbers, room, out[rows]

        if not self._ran("systems_kernel", variant, sets, others):
            out[...] = 0
            for entries, rows in self._pieces(rank * rank):
                k, right = (self._product(matrices, entries) for matrices in (sets[0], sets[-1]))
                k = k if curvatures is None else k * curvatures[entries, None]
                _add(out, rows, np.column_stack([k, slopes[entries]])[..., None] * right[:, None])
        return out

    def _ran(
        self,
        name: str,
        variant: tuple[Any, ...],
        sets: Sequence[Sequence[Array]],
        others: Callable[[slice], tuple[Array, ...]],
    ) -> bool:
        """Whether a compiled kernel did the work."""
        if (kernel := self._kernel(name, sets[0], *variant)) is None:
            return False
        matrices = [
            _aligned(matrix, matrix.dtype, matrix.shape[1]) for each in sets for matrix in each
        ]
        parts = self._parts(TURNS * worker_count() if worker_count() > 1 else 1)

        def run(number: int) -> None:
            rows = parts[number]
            sizes = rows.stop - rows.start, self.count, *map(len, sets[0])
            kernel(self.starts[rows.start :], *self.indices, *matrices, *others(rows), *sizes)

        in_turns(run, len(parts), self.count * sets[0][0].shape[1])
        return True

    def _kernel(self, name: str, matrices: Sequence[Array], *variant: Any) -> Any:
        if worth_compiling(self.count * HEAVINESS) and self.count:
            with suppress(CompileError):
                from parcpd.kernels.sparse import entry_loops

                pairs = zip(self.indices, matrices, strict=True)
                gathers = tuple((_name(A), _name(i), A.nbytes > CACHE_BYTES) for i, A in pairs)
                return getattr(entry_loops, name)(
                    cpu.host(), matrices[0].shape[1], gathers, *variant
                )
        return None

    def _parts(self, most: int) -> list[slice]:
        """Ranges of rows with about equal work."""
        if most not in self._known_parts:
            work = self.count + ROW_COST * self.rows
            count = max(1, min(most, work // LEAST_TURN))
            edges = [self._row_at(work * part // count) for part in range(count + 1)]
            self._known_parts[most] = list(map(slice, edges[:-1], edges[1:]))
        return self._known_parts[most]

    def _row_at(self, work: int) -> int:
        """The first row before which there is that much work."""
        return bisect_left(range(self.rows), work, key=lambda i: self.starts[i] + ROW_COST * i)

    def _pieces(self, width: int) -> Iterator[tuple[slice, Array]]:
        """Runs of entries, with the row of each."""
        step = max(1, PIECE_NUMBERS // width)
        for start in range(0, self.count, step):
            stop = min(start + step, self.count)
            yield slice(start, stop), self.starts.searchsorted(np.arange(start, stop), "right") - 1

    def _product(self, matrices: Sequence[Array], entries: slice) -> Array:
        pairs = zip(matrices, self.indices, strict=True)
        return hadamard([A[i[entries]].astype(float, copy=False) for A, i in pairs])


def _add(out: Array, rows: Array, terms: Array) -> None:
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    out[rows[firsts]] += np.add.reduceat(terms, firsts)


def _name(array: Array) -> str:
    return array.dtype.type.__name__  # several times faster than dtype.name


def _aligned(matrix: Array, dtype: np.dtype, width: int) -> Array:
    """A row that straddles cache lines takes up to twice as long to gather."""
    is_ready = matrix.dtype == dtype and matrix.shape[1] == width and matrix.flags.c_contiguous
    if is_ready and address_of(matrix) % cpu.LINE_BYTES == 0:
        return matrix
    copy = aligned_empty((len(matrix), width), dtype)
    copy[:, : matrix.shape[1]], copy[:, matrix.shape[1] :] = matrix, 0
    return copy
