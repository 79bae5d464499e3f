"""CSV as people save it: finding the separator and the header, and reading its numbers."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

import charset_normalizer

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.numbers import is_number, open_bytes, open_text, parsed, unpacked_size
from parcpd.io.stored import require_room

SEPARATORS = "\t;|,"  # a comma is last, as it may also be a decimal mark
COMMENT_LINE = re.compile(r"#+ (?!\w+[,;\t]\w)")  # numpy.savetxt puts # before a header too
R_HEADER = re.compile(r'("[^"]*" )+"[^"]*"\n')  # of write.table, with spaces between cells
ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
SAMPLE_LINES, SAMPLE_BYTES = 200, 1 << 20
BYTES_PER_FILE_BYTE = 12  # of memory, for rows of a digit and a separator in each column
MINUS = "\N{MINUS SIGN}"
GAPS = {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"}
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


@dataclass(frozen=True)
class Table:
    separator: str
    names: list[str]
    skipped: int  # lines, up to and including the header
    encoding: str


def find_table(path: Path) -> Table:
    """The reading with the most rows of three or more cells. Refuses a table too large to hold."""
    require_room(BYTES_PER_FILE_BYTE * unpacked_size(path))
    encoding = _encoding(path)
    with open_text(path, encoding) as file:
        lines = list(islice(file, SAMPLE_LINES))
    comments = len(list(takewhile(COMMENT_LINE.match, lines)))
    lines[:comments] = [""] * comments
    best, most_rows = None, 0
    for separator in " " if lines and R_HEADER.fullmatch(lines[0]) else SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        counts = Counter(width for _, cells in rows if (width := _width(cells)) >= 3)
        if counts.total() > most_rows:
            most_rows = counts.total()
            usual_width = max(counts, key=lambda width: (counts[width], width))
            best = Table(separator, *_header(rows, usual_width), encoding)
    if best is None:
        raise InputError(
            "it is not a table of three or more columns with commas, semicolons or tabs between; "
            "if it is something else, give format (--format)"
        )
    return best


def _encoding(path: Path) -> str:
    """From the first lines that are not ASCII."""
    with open_bytes(path) as file:
        pieces = iter(lambda: file.read(SAMPLE_BYTES) + file.readline(), b"")
        sample = next((piece for piece in pieces if not piece.isascii()), b"")
    sample += bytes(len(sample) % 2)  # in UTF-16, a line ends one byte after its line feed
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=list(ENCODINGS), threshold=1, preemptive_behaviour=False
    )
    possible = {name for match in found for name in match.could_be_from_charset}
    return next((ENCODINGS[name] for name in ENCODINGS if name in possible), "utf-8-sig")


def _header(rows: list[tuple[int, list[str]]], width: int) -> tuple[list[str], int]:
    """The columns' names, and the number of their line. A title is narrower than the rows."""
    is_wide = [_width(cells) >= width and sum(map(bool, cells)) > 1 for _, cells in rows]
    first = is_wide.index(True) if any(is_wide) else 0
    line, cells = rows[first]
    names = cells[: _width(cells)]
    if first and _width(rows[first - 1][1]) == width - 1 >= 3 and is_number(names[-1]):
        line, cells = rows[first - 1]
        names = ["", *cells[: width - 1]]  # R leaves its row names out of the header
    return names, line


def looks_numeric(cell: str) -> bool:
    """With either decimal mark."""
    return is_number(cell.replace(",", "."))


def _width(cells: list[str]) -> int:
    return max((k + 1 for k, cell in enumerate(cells) if cell), default=0)


def column_numbers(cells: Array, separator: str, name: str, advice: str = "") -> Array:
    """NaN for the gaps. Refuses a column whose marks could be decimal or between thousands."""
    words = ["nan" if word in GAPS else word for word in map(str.strip, cells.tolist())]
    text = "".join(words)
    if MINUS in text:
        words = [word.replace(MINUS, "-") for word in words]
    if "," in text and "." in text and (plain := _without_thousands(words)):
        words, text, separator = plain, "", ","
    doubtful = "," in text or separator == ";"
    commas, points = ([word for word in words if mark in word] if doubtful else [] for mark in ",.")
    if commas and points:
        raise InputError(
            f"the column {name!r} has both commas and points, as in {commas[0]!r:.40} and "
            f"{points[0]!r:.40}; save it with one decimal mark and nothing between thousands"
        )
    mark, marked = (",", commas) if commas else (".", points)
    unusual = (mark == ",") != (separator == ";")
    if unusual and marked and all(map(GROUPED[mark].fullmatch, marked)):
        raise InputError(
            f"{marked[0]!r} in the column {name!r} could be a fraction or thousands; "
            "save it with commas between columns, decimal points and nothing between thousands"
        )
    try:
        return parsed([word.replace(",", ".") for word in words] if commas else words)
    except InputError as error:
        raise InputError(f"in the column {name!r}, {error}{advice}") from None


def _without_thousands(words: list[str]) -> list[str] | None:
    """With decimal points, if a number with both marks shows which is which, and all agree."""
    both = next((word for word in words if "," in word and "." in word), None)
    if both is None:
        return None
    between, decimal = sorted(",.", key=both.rindex)
    marked = (word.partition(decimal) for word in words if between in word)
    if not all(GROUPED[between].fullmatch(a) and between not in b for a, _, b in marked):
        return None
    return [word.replace(between, "").replace(decimal, ".") for word in words]
