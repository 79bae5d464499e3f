"""Long CSV or TSV, through pandas: a header, a column of labels per mode, and one of values."""

from __future__ import annotations

import csv
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.io.formats import model_csv
from parcpd.io.formats.delimited import GAPS, Table, column_numbers, find_table
from parcpd.io.formats.numbers import (
    IF_WHOLE,
    ROWS_COMPARED,
    check_last_number,
    is_number,
    open_text,
    parsed,
    unended_tail,
)
from parcpd.io.formats.table_modes import (
    is_own_label,
    mode_of,
    true_modes,
    without_gappy_variables,
)
from parcpd.io.stored import HoldsModel, Source, Stored
from parcpd.io.tables import Mode, check_columns, table_entries
from parcpd.model.axis import is_monotonic

SPARE_COLUMNS = 8  # spreadsheets add empty ones
VALUE_NAMES = ("value", "values", "val")
MARK_AS_MISSING = "; if it marks a missing value, give it as missing_values (--missing-values)"

type Reading = tuple[str, list[Mode], Array | None]  # the values' name; no values if rows count


def arrays(source: Source) -> list[Stored]:
    table = find_table(source.path)
    if model_csv.is_model(table):
        raise HoldsModel
    names = [name for name in table.names if name]
    check_columns([*(source.modes or ()), *filter(None, [source.variable])], names)
    if source.count and source.variable is not None:
        raise InputError("give either count (--count) or variable (--variable), not both")
    if source.modes is None and not source.count and source.variable is None and _is_matrix(names):
        source = replace(source, modes=names[:1])
    read = _as_told if source.modes is not None or source.count else _as_found
    name, modes, values = read(source, table, names)
    shape = tuple(mode.length for mode in modes)
    if source.shape not in (None, shape):
        raise InputError(f"its labels give the shape {shape_text(shape)}, not that asked for")
    if tail := unended_tail(source.path):
        if len(next(csv.reader(tail[-1:], delimiter=table.separator), [])) < len(table.names):
            raise InputError(f"it looks truncated, as its last line is short; {IF_WHOLE}")
        check_last_number(source.path, table.separator, ROWS_COMPARED)
    return [table_entries(modes, values, source.unlisted, name)]


def _is_matrix(names: list[str]) -> bool:
    """Whether the header is a name and then a scale, such as wavelengths."""
    if len(names) < 4 or is_number(names[0]) or not all(map(is_number, names[1:])):
        return False
    return is_monotonic(parsed(names[1:]))


def _as_told(source: Source, table: Table, names: list[str]) -> Reading:
    """Several columns of values make one more mode."""
    labelling = names if source.modes is None else source.modes
    others = [name for name in names if name not in labelling]
    named = [source.variable] if source.variable else [n for n in others if _is_value_name(n)][:1]
    measured = [] if source.count else named or others
    if set(measured) & set(labelling) or not (measured or source.count):
        raise InputError(
            "it needs a column of values that is not among the modes; to count the rows, give "
            "count (--count)"
        )
    columns = _columns(source, table, measured[0] if len(measured) == 1 else None)
    modes = [mode_of(name, columns[name], table.separator) for name in labelling]
    if source.count:
        return "", modes, None
    values = [_values(source, table, columns[name], name) for name in measured]
    if len(measured) == 1:
        return measured[0], modes, values[0]
    last = mode_of("", np.array(measured, object), table.separator)
    modes = [mode._replace(indices=np.tile(mode.indices, len(measured))) for mode in modes]
    last = last._replace(indices=np.repeat(last.indices, len(values[0])))
    return "", [*modes, last], np.concatenate(values)


def _as_found(source: Source, table: Table, names: list[str]) -> Reading:
    name = source.variable or next(filter(_is_value_name, names), names[-1])
    columns = _columns(source, table, name)
    guessed = source.variable is None and not _is_value_name(name)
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
        values = _values(source, table, cells, name)
    except InputError as error:
        hint = ". If the values are in another column, name it with variable (--variable), or "
        hint += "count the rows with count (--count)"
        raise InputError(f"{error}{hint * guessed}") from None
    if source.shape is None:
        # One text on every row, after the values, is a remark.
        modes = [mode for mode in modes if mode.length > 1 or mode.axis.name not in after]
        modes = true_modes(modes, values, name if guessed else None, source.variable)
    return name, modes, values


def _is_value_name(name: str) -> bool:
    return name.lower() in VALUE_NAMES


def _values(source: Source, table: Table, cells: Array, name: str) -> Array:
    if cells.dtype != object:
        return cells
    words = pd.Series(cells).str.strip()
    words = words.mask(words.isin(source.missing_values or ()), "")
    if (truths := words.str.lower()).isin(["true", "false", ""]).all():
        words = truths.replace({"true": "1", "false": "0"})
    return column_numbers(words.to_numpy(), table.separator, name, MARK_AS_MISSING)


def _columns(source: Source, table: Table, value_name: str | None) -> dict[str, Array]:
    """Text, but for values that are all plain numbers."""
    names = [*table.names, *[""] * SPARE_COLUMNS]
    place = 0 if value_name is None else table.names.index(value_name)
    # Beside semicolons, a point may stand between thousands.
    numeric = value_name is not None and table.separator != ";" and not source.missing_values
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
        elif filled[k].any() and (k or not _are_row_names(frame[0][rows])):
            row = ", ".join(filter(None, map(str, frame.iloc[filled[k].argmax()])))
            raise InputError(f"column {k + 1} has no name, but is filled in the row {row!r:.80}")
    return columns


def _are_row_names(cells: pd.Series) -> bool:
    """pandas numbers the rows of each table from 0, and keeps the numbers when it joins them."""
    if cells.is_unique:
        return True
    numbers = pd.to_numeric(cells, errors="coerce")
    return bool(numbers.max() > 0 and ((numbers == 0) | (numbers.diff() == 1)).all())


def _frame(
    source: Source, table: Table, names: list[str], place: int, numeric: bool
) -> pd.DataFrame:
    """Text, unless `numeric` lets pandas choose the type of the values, in the column `place`."""
    # As categories, empty columns cost next to nothing.
    types = {k: object if name or k == 0 else "category" for k, name in enumerate(names)}
    if numeric:
        del types[place]
    with open_text(source.path, table.encoding) as file, warnings.catch_warnings():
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
