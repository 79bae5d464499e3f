"""Lines that each hold an entry's indices and its value. Every process reads a part of them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import share
from parcpd.base.progress import show_share
from parcpd.base.types import Array, Shape
from parcpd.data.sparse.entries import Entries, GrowingEntries
from parcpd.data.sparse.sparse_tensor import suits_sparse
from parcpd.io.formats.entry_lists import LARGEST_INDEX
from parcpd.io.formats.numbers import COMMENT, is_plain_text, open_text, parsed
from parcpd.io.stored import Listed, Source
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError
from parcpd.kernels.workers import in_turns
from parcpd.parallel.group import ALONE, Group
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory

PIECE_BYTES, PIECES_AT_ONCE = 1 << 19, 16
BYTES_PER_FILE_BYTE = 3  # of memory, for lines as short as "12 34 56 1"


class Piece(NamedTuple):
    text: bytes  # whole lines
    lines_before: Callable[[], int]  # counted only for a message


@dataclass(frozen=True)
class Limits:
    """What each line must keep to."""

    order: int
    base: int | Array = 0  # the least index
    most: Shape | None = None  # the largest
    shape: Shape | None = None
    finite: bool = False  # otherwise a value may be NaN, which is missing

    def fault(self, rows: Array) -> tuple[int, str] | None:
        """The first row that breaks them, and how."""
        indices, values = rows[:, :-1], rows[:, -1]
        tests = {
            "which is not a whole number below 2^53": ~(indices == np.floor(indices))
            | (np.abs(indices) >= LARGEST_INDEX),
            f"but indices start at {np.min(self.base)}": indices < self.base,
            f"which is outside the shape {self.shape}": indices > (self.most or math.inf),
        }
        faults = [
            (row, f"has the index {indices[row, mode]:.15g} in mode {mode}, {reason}")
            for reason, broken in tests.items()
            for row, mode in np.argwhere(broken)[:1]
        ]
        for row in np.flatnonzero(~np.isfinite(values) if self.finite else np.isinf(values))[:1]:
            faults.append((row, f"has the value {values[row]}, which is not finite"))
        return min(faults, key=lambda fault: fault[0], default=None)


def read_listed(
    source: Source,
    skipped: int,
    order: int,
    shape: Shape | None,
    base_of: Callable[[Array, Array], int | Array],
    announced: int | None = None,
) -> Listed:
    """Collective: the entries after `skipped` lines. `base_of` takes each mode's extremes."""
    group, size = source.group or ALONE, source.path.stat().st_size
    needed = INTERPRETER_BYTES + BYTES_PER_FILE_BYTE * size / group.size
    require_memory(group, needed, "its entries")
    limits = Limits(order, source.index_base or 0, shape, shape)
    read = partial(_entries, source.path, skipped, group)
    indices, values = read(limits)
    own = [[c.min(), c.max()] if len(c) else [LARGEST_INDEX, 0] for c in indices]
    gathered = group.all_gather((np.array(own, np.int64), len(values), np.isnan(values).any()))
    ends, counts, has_gaps = map(np.array, zip(*gathered, strict=True))
    if announced not in (None, counts.sum()):
        raise InputError(
            f"it is truncated or damaged: its header announces {announced} entries, but it has "
            f"{counts.sum()}"
        )
    least, most = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
    base = np.broadcast_to(base_of(least, most) if counts.any() else 0, order)
    shape = shape or tuple((most - base + 1).tolist())
    is_sparse = source.storage == "sparse" or (
        not source.storage and suits_sparse(shape, counts.sum())
    )
    finite = is_sparse and source.unlisted != "missing"
    if (least < base).any() or (most - base >= shape).any() or (finite and has_gaps.any()):
        read(replace(limits, base=base, most=tuple(base + shape - 1), shape=shape, finite=finite))
    for column, first in zip(indices, base.tolist(), strict=True):
        column -= first
    return Listed(
        shape=shape, dtype=np.dtype(float), indices=indices, values=values, count=int(counts.sum())
    )


def _entries(path: Path, skipped: int, group: Group, limits: Limits) -> Entries:
    size, listing = path.stat().st_size, GrowingEntries(limits.order)
    is_large, read = worth_compiling(size), 0

    def of_piece(pieces: tuple[Piece, ...], number: int) -> Entries:
        return _of_piece(pieces[number], limits, is_large)

    with group.sharing_failure():
        for pieces in batched(_pieces(path, skipped, group), PIECES_AT_ONCE):
            parts = in_turns(partial(of_piece, pieces), len(pieces), len(pieces) * PIECE_BYTES)
            read += sum(len(piece.text) for piece in pieces)
            listing.extend(parts, share=read * group.size / size)
    return listing.entries


def _pieces(path: Path, skipped: int, group: Group) -> Iterator[Piece]:
    """A range of a plain file. Any other must be decoded whole, and its pieces are dealt out."""
    if not is_plain_text(path):
        with open_text(path) as text:
            lines, number = sum(bool(text.readline()) for _ in range(skipped)), 0
            while piece := text.read(PIECE_BYTES) + text.readline():
                if number % group.size == group.index:
                    yield Piece(piece.encode(), partial(int, lines))
                lines, number = lines + piece.count("\n"), number + 1
        return
    with open(path, "rb") as file:
        first = sum(len(file.readline()) for _ in range(skipped))
        own = share(path.stat().st_size - first, group.size, group.index)
        if own.start:  # a line belongs to the process in whose range it begins
            file.seek(first + own.start - 1)
            file.readline()
        while (left := first + own.stop - (place := file.tell())) > 0:
            file.seek(place + min(left, PIECE_BYTES) - 1)
            end = len(file.readline()) + place + min(left, PIECE_BYTES) - 1
            file.seek(place)
            if not (data := file.read(end - place)):
                break
            show_share("reading", place - first - own.start, own.stop - own.start)
            yield Piece(data, partial(_lines_before, path, place))


def _lines_before(path: Path, place: int) -> int:
    with open(path, "rb") as file:
        sizes = (min(PIECE_BYTES, place - start) for start in range(0, place, PIECE_BYTES))
        return sum(file.read(size).count(b"\n") for size in sizes)


def _of_piece(piece: Piece, limits: Limits, is_large: bool) -> Entries:
    found = _compiled_columns(piece.text, limits.order) if is_large else None
    if found is None:
        columns = np.ascontiguousarray(_rows(piece, limits.order + 1).T)
        found = columns[:-1], columns[-1]
    indices, values = found
    least, most = indices.min(axis=1, initial=0xFFFFFFFF), indices.max(axis=1, initial=0)
    is_plain = indices.dtype.kind == "u" or (
        np.isfinite(values).all() and (indices == np.floor(indices)).all()
    )
    is_within = (least >= limits.base).all() and (most <= (limits.most or LARGEST_INDEX - 1)).all()
    if not (is_plain and is_within) and (
        fault := limits.fault(np.column_stack([*indices, values]))
    ):
        number = [number for number, _ in _lines(piece)][fault[0]]
        raise InputError(f"line {number} {fault[1]}")
    return Entries(list(indices), values).compact(tuple(most + 1.0))


def _compiled_columns(text: bytes, order: int) -> tuple[Array, Array] | None:
    """The indices, a row for each mode, and the finite values. None unless all is plain."""
    with suppress(CompileError):
        from parcpd.kernels.sparse.text_loops import EXACT_POWERS, entries_kernel

        data = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
        capacity = len(data) // (2 * order + 2) + 1
        indices, values = np.empty((order, capacity), np.uint32), np.empty(capacity)
        powers = np.array([float(10**power) for power in range(EXACT_POWERS + 1)])
        outcome = np.zeros(2, np.int64)
        entries_kernel(cpu.host())(
            data, powers, indices, values, outcome, len(data), order, capacity
        )
        count, doubts = outcome
        return None if doubts else (indices[:, :count], values[:count])
    return None


def _rows(piece: Piece, width: int) -> Array:
    lines = COMMENT.sub("", piece.text.decode("utf-8-sig", "replace")).split("\n")
    with suppress(ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that there are no rows
        rows = np.loadtxt(lines, comments=None, ndmin=2)
        if rows.shape[1] == width or not rows.size:
            return rows.reshape(-1, width)
    found = []
    for number, words in _lines(piece):
        try:
            found.append(parsed(words))
        except InputError as error:
            raise InputError(f"on line {number}, {error}") from None
        if len(words) != width:
            raise InputError(
                f"line {number}, {' '.join(words)!r:.80}, has {len(words)} numbers, where an entry "
                f"has {width}; is it truncated?"
            )
    return np.array(found)


def _lines(piece: Piece) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = piece.text.decode("utf-8-sig", "replace").split("\n")
    for number, line in enumerate(lines, piece.lines_before() + 1):
        if words := COMMENT.sub("", line).split():
            yield number, words
