"""The text files of Tensor Toolbox, pyttb and GenTen: dense, sparse and Kruskal."""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path
from typing import TextIO

import numpy as np

from parcpd.errors import InputError
from parcpd.io import numbers
from parcpd.io.binary import write_after
from parcpd.io.sparse import listed
from parcpd.io.stored import HoldsModel, Source, Stored, Tiled, require_room
from parcpd.model import Array, CPModel
from parcpd.partition import Shape
from parcpd.tensor.dense import Tensor

KINDS = ("tensor", "sptensor", "ktensor")
BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
TITLE_LINES = 20
# One width for every value tells each process where its own belong in the file.
LINE, LINE_BYTES = "%24.16e\n", 25
LINES_AT_ONCE = 1 << 16


def find_opening(file: TextIO) -> list[str]:
    """Read past any title to the line that names the kind, and return its words, or none."""
    for _ in range(TITLE_LINES):
        words = [word.lower() for word in numbers.next_words(file)]
        if words and words[0] in KINDS and all(w.startswith("indices") for w in words[1:]):
            return words
        if not words or all(map(numbers.is_number, words)):
            break
    return []


def arrays(source: Source) -> list[Stored]:
    file = source.closing.enter_context(numbers.open_text(source.path))
    (kind, *notes), shape = _header(file, source.path)
    if kind == "ktensor":
        raise HoldsModel
    if kind == "sptensor":
        return [_sparse(file, shape, notes, source.index_base)]
    if source.index_base is not None:
        raise InputError("index_base does not apply to a dense tensor")
    count = math.prod(shape)
    whole = cache(lambda: numbers.read_values(file, count).reshape(shape, order="F"))
    return [
        Tiled(
            shape=shape,
            dtype=np.dtype(float),
            fortran=True,
            spare=8 * count,
            read=lambda box: whole()[box],
        )
    ]


def read_model(path: Path) -> CPModel:
    require_room(numbers.BYTES_PER_ROW_BYTE * path.stat().st_size)
    with numbers.open_text(path) as file:
        (kind, *_), shape = _header(file, path)
        if kind != "ktensor":
            raise InputError(f"it holds a {kind}, not a ktensor")
        (rank,) = _sizes(file, 1, "the rank")
        words = numbers.COMMENT.sub("", file.read()).lower().replace("facmatrix", "matrix")
    weights, *matrices = (numbers.parsed(part.split()) for part in words.split("matrix"))
    if len(weights) != rank or len(matrices) != len(shape):
        raise InputError(
            f"it is truncated or damaged: it has {len(weights)} of {rank} weights "
            f"and {len(matrices)} of {len(shape)} factors"
        )
    for mode, (matrix, length) in enumerate(zip(matrices, shape, strict=True)):
        if matrix[:3].tolist() != [2, length, rank] or len(matrix) != 3 + length * rank:
            raise InputError(f"it is truncated or damaged: factor {mode} is not {length}x{rank}")
    return CPModel(weights, [matrix[3:].reshape(-1, rank) for matrix in matrices])


def write(path: Path, tensor: Tensor) -> None:
    write_after(_opening("tensor", tensor.shape).encode(), path, tensor, True, _lines)


def write_model(path: Path, model: CPModel) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write(f"{_opening('ktensor', model.shape)}{model.rank}\n")
        np.savetxt(file, model.weights[None], "%.16e")
        for factor in model.factors:
            file.write(_opening("matrix", factor.shape))
            np.savetxt(file, factor, "%.16e")


def _opening(kind: str, shape: Shape) -> str:
    return f"{kind}\n{len(shape)}\n{' '.join(map(str, shape))}\n"


def _lines(values: Array) -> Array:
    flat = values.ravel()
    lines = np.empty(values.size, f"S{LINE_BYTES}")
    for start in range(0, flat.size, LINES_AT_ONCE):
        piece = tuple(flat[start : start + LINES_AT_ONCE].tolist())
        text = (LINE * len(piece)) % piece
        lines[start : start + len(piece)] = np.frombuffer(text.encode(), lines.dtype)
    return lines


def _header(file: TextIO, path: Path) -> tuple[list[str], Shape]:
    if not (opening := find_opening(file)):
        raise InputError("it does not begin with tensor, sptensor or ktensor")
    (order,) = _sizes(file, 1, "the number of modes")
    shape = _sizes(file, order, f"the lengths of {order} modes")
    numbers.check_last_number(path)
    return opening, shape


def _sizes(file: TextIO, count: int, what: str) -> Shape:
    words = numbers.next_words(file)
    if len(words) != count or not all(word.isdecimal() and len(word) < 19 for word in words):
        raise InputError(
            f"its header is truncated or damaged: {' '.join(words)!r:.60} is not {what}"
        )
    return tuple(map(int, words))


def _sparse(file: TextIO, shape: Shape, notes: list[str], base: int | None) -> Stored:
    (count,) = _sizes(file, 1, "the number of entries")
    rows = numbers.read_rows(file)
    if len(rows) != count or rows.size != count * (len(shape) + 1):
        raise InputError(
            f"it is truncated or damaged: its header announces {count} lines of "
            f"{len(shape) + 1} numbers, but it has {len(rows)} of {rows.shape[1]}"
        )
    rows = rows.reshape(count, len(shape) + 1)
    indices = rows[:, :-1]
    if notes and (notes[0] not in BASES or base not in (None, BASES[notes[0]])):
        raise InputError(f"it says {notes[0]}, which is unknown or contradicts index_base")
    base = BASES[notes[0]] if notes else base
    if base is None:
        zero, one = (indices == 0).any(), (indices == shape).any()
        if count and not zero and not one:
            raise InputError(
                "its indices could start at 0 (GenTen) or at 1 (Tensor Toolbox); "
                "give index_base (--index-base)"
            )
        base = 0 if zero else 1
    return listed(indices, rows[:, -1].copy(), shape, base)
