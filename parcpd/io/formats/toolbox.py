"""The text files of Tensor Toolbox, pyttb and GenTen: dense, sparse and Kruskal."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array, Shape
from parcpd.data.tensor import Tensor
from parcpd.io.formats import numbers
from parcpd.io.formats.binary import write_after
from parcpd.io.formats.entry_text import read_listed
from parcpd.io.stored import HoldsModel, Source, Stored, Tiled, require_room
from parcpd.model.cp_model import CPModel
from parcpd.model.model_file import toolbox_header

KINDS = ("tensor", "matrix", "sptensor", "ktensor")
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
        return [_sparse(file, shape, notes, source)]
    for name in "index_base", "unlisted":
        if getattr(source, name) is not None:
            raise InputError(f"{name} does not apply to a dense tensor")
    count = math.prod(shape)
    order: Any = "C" if kind == "matrix" else "F"  # a matrix is written row by row
    whole = cache(lambda: numbers.read_values(file, count).reshape(shape, order=order))
    return [
        Tiled(
            shape=shape,
            dtype=np.dtype(float),
            fortran=order == "F",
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
    write_after(toolbox_header("tensor", tensor.shape).encode(), path, tensor, True, _lines)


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


def _sparse(file: numbers.Text, shape: Shape, notes: list[str], source: Source) -> Stored:
    (count,), base = _sizes(file, 1, "the number of entries"), source.index_base
    if notes and (notes[0] not in BASES or base not in (None, BASES[notes[0]])):
        raise InputError(f"it says {notes[0]}, which is unknown or contradicts index_base")
    base = BASES[notes[0]] if notes else base

    def base_of(least: Array, most: Array) -> int:
        if base is None and least.all() and not (most == shape).any():
            raise InputError(
                "its indices could start at 0 (GenTen) or at 1 (Tensor Toolbox); "
                "give index_base (--index-base)"
            )
        return int(least.all()) if base is None else base

    listed = read_listed(
        replace(source, index_base=base), file.lines_read, len(shape), shape, base_of, count
    )
    listed.unlisted = source.unlisted or "zero"
    return listed
