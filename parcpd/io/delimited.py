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
from parcpd.model import Array

SEPARATORS = "\t;|,"  # a comma is last, as it may also be a decimal mark
SAMPLE_LINES = 200
MINUS = "\N{MINUS SIGN}"
GAPS = {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"}
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


@dataclass(frozen=True)
class Table:
    separator: str
    names: list[str]
    skipped: int  # lines, up to and including the header


def find_table(path: Path) -> Table:
    with open_text(path) as file:
        lines = list(islice(file, SAMPLE_LINES))
    best: tuple[int, Table | None] = (0, None)
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        filled = [max((k + 1 for k, c in enumerate(row) if c), default=0) for _, row in rows]
        counts = Counter(width for width in filled if width >= 3)
        if not counts or counts.total() <= best[0]:
            continue
        # A title is narrower than the rows; R leaves its row names out of the header.
        width = max(counts, key=lambda n: (counts[n], n))
        is_wide = [
            n >= width and sum(map(bool, r)) > 1 for n, (_, r) in zip(filled, rows, strict=True)
        ]
        first = is_wide.index(True) if any(is_wide) else 0
        line, names = rows[first][0], rows[first][1][: filled[first]]
        if first and filled[first - 1] == width - 1 >= 3 and is_number(names[-1]):
            line, names = rows[first - 1][0], ["", *rows[first - 1][1][: width - 1]]
        best = counts.total(), Table(separator, names, line)
    if best[1] is None:
        raise InputError(
            "it is not a table of three or more columns with commas, semicolons or tabs between; "
            "if it is something else, give format (--format)"
        )
    return best[1]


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
