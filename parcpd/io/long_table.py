"""Long CSV or TSV, through pandas: a header, a column of labels per mode, and one of values."""

from __future__ import annotations

import csv
import math
import warnings

import numpy as np
import pandas as pd

from parcpd.errors import InputError, shape_text
from parcpd.io import model_csv
from parcpd.io.delimited import GAPS, Table, column_numbers, find_table
from parcpd.io.numbers import IF_WHOLE, check_last_number, is_number, open_text, unended_tail
from parcpd.io.stored import HoldsModel, Listed, Source, Stored
from parcpd.io.table_modes import (
    check_no_repeats,
    is_own_label,
    mode_of,
    true_modes,
    without_gappy_variables,
)
from parcpd.model import Array

SPARE_COLUMNS = 8  # spreadsheets add empty ones
VALUE_NAMES = ("value", "values", "val")
PANDAS_IS_EXACT = np.lib.NumpyVersion(pd.__version__) >= "3.1.0"  # in a number's last digit


def arrays(source: Source) -> list[Stored]:
    table = find_table(source.path)
    if model_csv.is_model(table):
        raise HoldsModel
    name = _value_name([name for name in table.names if name], source.variable)
    columns = _columns(source, table, name)
    guessed = source.variable is None and name.lower() not in VALUE_NAMES
    after = list(columns)[list(columns).index(name) + 1 :]
    cells = columns.pop(name)
    columns = {title: column for title, column in columns.items() if any(column)}
    if source.variable is not None and source.shape is None:
        columns = without_gappy_variables(columns)
    modes = [mode_of(title, column, table.separator) for title, column in columns.items()]
    if is_number(name) and (name != "0" or any(map(is_own_label, modes))):
        raise InputError(
            f"its first row ends in the number {name}; a long table needs a header, "
            "then one row per entry with a label for each mode and one value"
        )
    try:
        values = column_numbers(cells, table.separator, name) if cells.dtype == object else cells
    except InputError as error:
        hint = "; if the values are in another column, name it with variable (--variable)"
        raise InputError(f"{error}{hint * (guessed and len(set(cells)) == 1)}") from None
    if source.shape is None:
        # One text on every row, after the values, is a remark.
        modes = [mode for mode in modes if mode.length > 1 or mode.axis.name not in after]
        modes = true_modes(modes, values, name if guessed else None, source.variable)
    shape = tuple(mode.length for mode in modes)
    check_no_repeats(modes)
    if source.shape not in (None, shape):
        raise InputError(f"its labels give the shape {shape_text(shape)}, not that asked for")
    if tail := unended_tail(source.path):
        last = next(csv.reader(tail[-1:], delimiter=table.separator), [])
        if len(values) < math.prod(shape) or 1 in shape or len(last) < len(table.names):
            raise InputError(f"it looks truncated, as its last line has no end; {IF_WHOLE}")
        check_last_number(source.path, table.separator)
    return [
        Listed(
            name=name,
            shape=shape,
            dtype=values.dtype,
            axes=tuple(mode.axis for mode in modes),
            indices=[mode.indices for mode in modes],
            values=values,
            unlisted=math.nan,
        )
    ]


def _columns(source: Source, table: Table, value_name: str) -> dict[str, Array]:
    """Text, but for values that are all plain numbers."""
    names, place = [*table.names, *[""] * SPARE_COLUMNS], table.names.index(value_name)
    # Beside semicolons, a point may stand between thousands.
    numeric = PANDAS_IS_EXACT and table.separator != ";"
    if numeric and (frame := _frame(source, table, names, place, True))[place].dtype.kind in "if":
        frame[place] = frame[place].astype(float)
    else:
        frame = _frame(source, table, names, place, False)
    filled = [
        np.asarray(c.notna() if c.dtype == float else c.values != "") for _, c in frame.items()
    ]
    rows = np.any(filled, axis=0)
    columns = {}
    if not rows.any():
        raise InputError("it has a header but no rows")
    for k, name in enumerate(names):
        if name in columns:
            raise InputError(f"it has two columns named {name!r}; is its first row a header?")
        if name:
            columns[name] = frame[k].to_numpy()[rows]
        elif filled[k].any() and (k or not frame[0][rows].is_unique):  # not row names
            row = ", ".join(filter(None, map(str, frame.iloc[filled[k].argmax()])))
            raise InputError(f"column {k + 1} has no name, but is filled in the row {row!r:.80}")
    return columns


def _frame(
    source: Source, table: Table, names: list[str], place: int, numeric: bool
) -> pd.DataFrame:
    """Text, unless `numeric` lets pandas choose the type of the values, in the column `place`."""
    # As categories, empty columns cost next to nothing.
    types = {k: object if name or k == 0 else "category" for k, name in enumerate(names)}
    if numeric:
        del types[place]
    with open_text(source.path) as file, warnings.catch_warnings():
        for _ in range(table.skipped):
            file.readline()
        warnings.simplefilter("error", pd.errors.ParserWarning)  # that it would drop cells
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # that not all are numbers
        return pd.read_csv(
            file,
            sep=table.separator,
            names=range(len(names)),
            index_col=False,
            dtype=types,
            keep_default_na=False,
            na_values={place: [*GAPS, "nan", "NaN"]} if numeric else None,
            skipinitialspace=True,
        )


def _value_name(names: list[str], variable: str | None) -> str:
    if variable is not None and variable not in names:
        raise InputError(f"it has no column {variable!r}; it has {', '.join(names)}")
    return variable or next((name for name in names if name.lower() in VALUE_NAMES), names[-1])
