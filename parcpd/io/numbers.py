"""Text that holds numbers with white space between, and comments after # or //."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from parcpd.errors import InputError
from parcpd.io.stored import require_room
from parcpd.model import Array

COMMENT = re.compile(r"(#|//).*")
IF_WHOLE = "if it is whole, add a line break at its end"
PIECE_CHARACTERS = 1 << 22
# The most memory that a byte of rows can take, once parsed and checked.
BYTES_PER_ROW_BYTE = 16


def open_text(path: Path) -> TextIO:
    return open(path, encoding="utf-8-sig")


def next_words(file: TextIO) -> list[str]:
    """Those of the next line that has any; none at the end of the file."""
    for line in iter(file.readline, ""):
        if words := COMMENT.sub("", line).split():
            return words
    return []


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return "_" not in word


def parsed(words: Sequence[str]) -> Array:
    try:
        if "_" in "".join(words):  # Python would read 1_0 as 10
            raise ValueError
        return np.array(words, float)
    except ValueError:
        word = next(word for word in words if not is_number(word))
        advice = "; this format has spaces between numbers, and decimal points" * ("," in word)
        raise InputError(f"{word!r:.60} is not a number{advice}") from None


def read_values(file: TextIO, count: int) -> Array:
    """The rest of the file: exactly `count` numbers, however many to a line."""
    values = np.empty(count)
    filled = 0
    for piece in _pieces(file):
        numbers = parsed(piece.split())
        if filled + len(numbers) > count:
            raise InputError(f"it has more than the {count} values that its header announces")
        values[filled : filled + len(numbers)] = numbers
        filled += len(numbers)
    if filled < count:
        raise InputError(f"it is truncated: it has {filled} of its {count} values")
    return values


def read_rows(file: TextIO) -> Array:
    """The rest of the file, with the same count of numbers on each line."""
    require_room(BYTES_PER_ROW_BYTE * os.fstat(file.fileno()).st_size)
    start = file.tell()
    lines = (line for piece in _pieces(file) for line in piece.split("\n"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that there are no rows
            return np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        file.seek(start)
        width = 0
        while words := next_words(file):
            if len(parsed(words)) != (width := width or len(words)):
                raise InputError(
                    f"the line {' '.join(words)!r:.80} has {len(words)} numbers, but those before "
                    f"it have {width}; is it truncated?"
                ) from None
        raise


def unended_tail(path: Path) -> list[str]:
    """The last lines, if the very last has no line end, as when a file is cut short."""
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        tail = file.read().decode(errors="replace")
    return [] if tail.rstrip(" \t").endswith(("\n", "\r")) else tail.splitlines()


def check_last_number(path: Path, separator: str | None = None) -> None:
    """Refuse an unended last number that has fewer digits than the steady form of those before."""
    lines = [COMMENT.sub("", line).split(separator) for line in unended_tail(path)]
    if not lines or not lines[-1]:
        return
    words = [word for line in lines[1:] for word in line[-1:]]
    *before, last = [len(word.partition(".")[2]) for word in words] or [0]
    steady = [digits for digits in before if digits][-8:]
    if len(set(steady)) == 1 and last < steady[0] > 2:
        raise InputError(f"it looks truncated within its last number, {words[-1]}; {IF_WHOLE}")


def _pieces(file: TextIO) -> Iterator[str]:
    while piece := file.read(PIECE_CHARACTERS) + file.readline():
        yield COMMENT.sub("", piece) if "#" in piece or "/" in piece else piece
