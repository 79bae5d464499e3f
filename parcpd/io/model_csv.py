"""A model as one table: a row for each index of each mode, then one of weights."""

from __future__ import annotations

import csv
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from parcpd.errors import InputError
from parcpd.io.delimited import Table, column_numbers, find_table
from parcpd.io.numbers import open_text, unended_tail
from parcpd.model import Array, Axis, CPModel

COLUMNS = ["mode", "name", "index", "value", "label"]
WEIGHTS = "weights"


def is_model(table: Table) -> bool:
    return {"mode", "component_0"} <= {name.lower() for name in table.names}


def write_model(path: Path, model: CPModel) -> None:
    # Excel needs the byte-order mark to see UTF-8.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(_names(model.rank))
        for mode, (factor, axis) in enumerate(zip(model.factors, model.axes, strict=True)):
            for index, row in enumerate(factor.tolist()):
                value = axis.values[index] if axis.values else ""
                label = _as_text(axis.labels[index]) if axis.labels else ""
                table.writerow([mode, _as_text(axis.name or ""), index, value, label, *row])
        table.writerow([WEIGHTS, "", "", "", "", *model.weights.tolist()])  # last, to show a cut


def read_model(path: Path) -> CPModel:
    table = find_table(path)
    width = len(table.names)
    if [name.lower() for name in table.names] != _names(width - len(COLUMNS)):
        raise InputError(f"its columns are not {', '.join(COLUMNS)}, component_0 and so on")
    with open_text(path) as file:
        lines = islice(file, table.skipped, None)
        reader = csv.reader(lines, delimiter=table.separator, skipinitialspace=True)
        rows = [row for row in reader if any(map(str.strip, row))]
    if not rows or rows[-1][0].strip().lower() != WEIGHTS or unended_tail(path):
        raise InputError(
            "it is truncated or altered: it must end with the weights and a line break"
        )
    if any(len(row) < width or any(row[width:]) for row in rows):
        raise InputError(f"every row must have {width} cells")

    def numbers(cells: Array) -> Array:
        return column_numbers(cells.ravel(), table.separator, "component").reshape(cells.shape)

    factors, axes = [], []
    for mode, (_, part) in enumerate(groupby(rows[:-1], lambda row: row[0].strip())):
        cells = np.array([row[:width] for row in part], object)
        if numbers(cells[:, [0, 2]]).tolist() != [[mode, k] for k in range(len(cells))]:
            raise InputError(f"the rows of mode {mode} are not all there and in order")
        name, *labels = (text.removeprefix("'") for text in (cells[0, 1], *cells[:, 4]))
        values = numbers(cells[:, 3]).tolist() if all(map(str.strip, cells[:, 3])) else None
        axes.append(Axis(name or None, values, labels if any(labels) else None))
        factors.append(numbers(cells[:, len(COLUMNS) :]))
    return CPModel(numbers(np.array(rows[-1][len(COLUMNS) : width], object)), factors, axes)


def _names(rank: int) -> list[str]:
    return [*COLUMNS, *(f"component_{r}" for r in range(rank))]


def _as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from seeing a formula, a number or a date."""
    return f"'{text}" if text and not text[0].isalpha() else text
