"""Text that holds numbers with white space between, and comments after # or //."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.progress import show_share
from parcpd.base.types import Array

COMMENT = re.compile(r"(#|//).*")
COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh9": "bz2", b"\xfd7zXZ\0": "lzma"}
IF_WHOLE = "if it is whole, add a line break at its end"
# Lists often end with no line break, and rounded numbers share a length by chance in a few rows.
ROWS_COMPARED = 100
PIECE_CHARACTERS = 1 << 22
# The most memory that a byte of rows can take, once parsed and checked.
BYTES_PER_ROW_BYTE = 16


class Text(io.TextIOWrapper):
    """Shows how far it has been read. Headers are read by lines, and so show nothing."""

    lines_read = 0

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        descriptor = self.fileno()
        show_share("reading", os.lseek(descriptor, 0, os.SEEK_CUR), os.fstat(descriptor).st_size)
        return text

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        self.lines_read += 1
        return super().readline(size)


def open_bytes(path: Path) -> Any:
    """The file's content, unpacked if it is compressed."""
    with open(path, "rb") as file:
        head = file.read(6)
    library = next((name for mark, name in COMPRESSIONS.items() if head.startswith(mark)), "io")
    return import_module(library).open(path, "rb")


def unpacked_size(path: Path) -> int:
    with open_bytes(path) as file:
        return file.seek(0, os.SEEK_END)


def open_text(path: Path, encoding: str = "utf-8-sig") -> Text:
    return Text(open_bytes(path), encoding=encoding)


def is_plain_text(path: Path) -> bool:
    """Whether its bytes are its numbers' characters, and its lines end in line feeds."""
    with open(path, "rb") as file:
        head = file.read(1 << 16)
    return not head.startswith(tuple(COMPRESSIONS)) and b"\0" not in head and b"\n" in head


def next_words(file: TextIO, first: str = "") -> list[str]:
    """Those of the next line that has any; none at the end. `first` has been read already."""
    for line in chain([first], iter(file.readline, "")):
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
        advice = (
            "; this format has spaces between numbers, and decimal points" if "," in word else ""
        )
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


def unended_tail(path: Path) -> list[str]:
    """The last lines, if the very last has no line end, as when a file is cut short."""
    if not is_plain_text(path):
        return []
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        tail = file.read().decode(errors="replace")
    return [] if tail.rstrip(" \t").endswith(("\n", "\r")) else tail.splitlines()


def check_last_number(path: Path, separator: str | None = None, compared: int = 8) -> None:
    """Refuse an unended last number that has fewer digits than the steady form of those before."""
    lines = [COMMENT.sub("", line).split(separator) for line in unended_tail(path)]
    if not lines or not lines[-1]:
        return
    words = [word for line in lines[1:] for word in line[-1:]]
    *before, last = [len(word.partition(".")[2]) for word in words] or [0]
    steady = [digits for digits in before if digits][-compared:]
    if len(set(steady)) == 1 and last < steady[0] > 2:
        raise InputError(f"it looks truncated within its last number, {words[-1]}; {IF_WHOLE}")


def _pieces(file: TextIO) -> Iterator[str]:
    while piece := file.read(PIECE_CHARACTERS) + file.readline():
        yield COMMENT.sub("", piece) if "#" in piece or "/" in piece else piece
