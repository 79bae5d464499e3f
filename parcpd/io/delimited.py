"""CSV as people save it: finding the separator and the header, and reading its numbers."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from parcpd.errors import InputError
from parcpd.io.numbers import is_number, open_text, parsed
from parcpd.io.stored import require_room
from parcpd.model import Array

SEPARATORS = "\t;|,"  # a comma is last, as it may also be a decimal mark
SAMPLE_LINES = 200
BYTES_PER_FILE_BYTE = 30  # of memory, once the table is parsed
MINUS = "\N{MINUS SIGN}"
GAPS = {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"}
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


@dataclass(frozen=True)
class Table:
    separator: str
    names: list[str]
    skipped: int  # lines, up to and including the header


def find_table(path: Path) -> Table:
    """The reading with the most rows of three or more cells. Refuses a table too large to hold."""
    require_room(BYTES_PER_FILE_BYTE * path.stat().st_size)
    with open_text(path) as file:
        lines = list(islice(file, SAMPLE_LINES))
    best, most_rows = None, 0
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        counts = Counter(width for _, cells in rows if (width := _width(cells)) >= 3)
        if counts.total() > most_rows:
            most_rows = counts.total()
            usual_width = max(counts, key=lambda width: (counts[width], width))
            best = Table(separator, *_header(rows, usual_width))
    if best is None:
        raise InputError(
            "it is not a table of three or more columns with commas, semicolons or tabs between; "
            "if it is something else, give format (--format)"
        )
    return best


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


def _width(cells: list[str]) -> int:
    return max((k + 1 for k, cell in enumerate(cells) if cell), default=0)


def column_numbers(cells: Array, separator: str, name: str) -> Array:
    """NaN for the gaps. Refuses a column whose marks could be decimal or between thousands."""
    words = ["nan" if word in GAPS else word for word in map(str.strip, cells.tolist())]
    text = "".join(words)
    if MINUS in text:
        words = [word.replace(MINUS, "-") for word in words]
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
        raise InputError(f"in the column {name!r}, {error}") from None
