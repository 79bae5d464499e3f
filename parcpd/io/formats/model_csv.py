"""A model as one table: a row for each index of each mode, then one of weights."""

from __future__ import annotations

import csv
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.delimited import Table, column_numbers, find_table
from parcpd.io.formats.numbers import open_text, unended_tail
from parcpd.model.axis import Axis
from parcpd.model.cp_model import CPModel
from parcpd.model.model_file import CSV_COLUMNS, CSV_WEIGHTS, csv_header


def is_model(table: Table) -> bool:
    return {"mode", "component_0"} <= {name.lower() for name in table.names}


def read_model(path: Path) -> CPModel:
    table = find_table(path)
    width = len(table.names)
    if [name.lower() for name in table.names] != csv_header(width - len(CSV_COLUMNS)):
        raise InputError(f"its columns are not {', '.join(CSV_COLUMNS)}, component_0 and so on")
    with open_text(path, table.encoding) as file:
        lines = islice(file, table.skipped, None)
        reader = csv.reader(lines, delimiter=table.separator, skipinitialspace=True)
        rows = [row for row in reader if any(map(str.strip, row))]
    if not rows or rows[-1][0].strip().lower() != CSV_WEIGHTS or unended_tail(path):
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
        loadings = cells[:, len(CSV_COLUMNS) :]
        unknown = [index for index, row in enumerate(loadings) if not "".join(row).strip()]
        loadings[unknown] = "0"
        axis = Axis(name or None, values, labels if any(labels) else None)
        axes.append(replace(axis, unobserved=unknown or None))
        factors.append(numbers(loadings))
    return CPModel(numbers(np.array(rows[-1][len(CSV_COLUMNS) : width], object)), factors, axes)
