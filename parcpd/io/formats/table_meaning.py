"""The tensor that a table's columns mean, as the user says or in the plain case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.io.formats.delimited import column_numbers
from parcpd.io.formats.numbers import is_number, parsed
from parcpd.io.formats.table_doubts import NAME_THE_MODES, plain_modes
from parcpd.io.formats.table_labels import mode_of
from parcpd.io.stored import Listed, Source
from parcpd.io.tables import Mode, check_columns, frame_values, table_entries
from parcpd.model.axis import is_monotonic

VALUE_NAMES = ("value", "values", "val")
MARK_AS_MISSING = "; if it marks a missing value, give it as missing_values (--missing-values)"

type Reading = tuple[str, list[Mode], Array | None]  # the values' name; no values if rows count


class Columns(NamedTuple):
    names: list[str]
    read: Callable[[Sequence[str]], dict[str, pd.Series]]  # given those that hold values
    separator: str  # which hints at the decimal mark


def tensor_in(source: Source, table: Columns) -> Listed:
    check_columns([*(source.modes or ()), *filter(None, [source.variable])], table.names)
    if source.count and source.variable is not None:
        raise InputError("give either count (--count) or variable (--variable), not both")
    is_told = source.modes is not None or source.count
    if not is_told and source.variable is None and _is_matrix(table.names):
        source, is_told = replace(source, modes=table.names[:1]), True
    name, modes, values = (_as_told if is_told else _as_plain)(source, table)
    shape = tuple(mode.length for mode in modes)
    if source.shape not in (None, shape):
        raise InputError(f"its labels give the shape {shape_text(shape)}, not that asked for")
    return table_entries(modes, values, source.unlisted, name)


def _is_matrix(names: list[str]) -> bool:
    """Whether the header is a name and then a scale, such as wavelengths."""
    if len(names) < 4 or is_number(names[0]) or not all(map(is_number, names[1:])):
        return False
    return is_monotonic(parsed(names[1:]))


def _as_told(source: Source, table: Columns) -> Reading:
    """Several columns of values make one more mode."""
    labelling = table.names if source.modes is None else source.modes
    others = [name for name in table.names if name not in labelling]
    named = [source.variable] if source.variable else [n for n in others if _is_value_name(n)][:1]
    measured = [] if source.count else named or others
    if set(measured) & set(labelling) or not (measured or source.count):
        raise InputError(
            "it needs a column of values that is not among the modes; to count the rows, give "
            "count (--count)"
        )
    columns = table.read(measured)
    modes = [mode_of(name, columns[name], table.separator) for name in labelling]
    if source.count:
        return "", modes, None
    values = [_values(source, table, columns[name], name) for name in measured]
    if len(measured) == 1:
        return measured[0], modes, values[0]
    last = mode_of("", pd.Series(measured), table.separator)
    modes = [mode._replace(indices=np.tile(mode.indices, len(measured))) for mode in modes]
    last = last._replace(indices=np.repeat(last.indices, len(values[0])))
    return "", [*modes, last], np.concatenate(values)


def _as_plain(source: Source, table: Columns) -> Reading:
    """One column has the values, and each of the others is a mode."""
    name = source.variable or next(filter(_is_value_name, table.names), table.names[-1])
    guessed = source.variable is None and not _is_value_name(name)
    columns = table.read([name])
    cells = columns.pop(name)
    try:
        filled = {title: column for title, column in columns.items() if (column != "").any()}
        modes = [mode_of(title, column, table.separator) for title, column in filled.items()]
    except InputError as error:
        raise InputError(f"{error} If that column is no mode, {NAME_THE_MODES}") from None
    if is_number(name) and (name != "0" or any(map(_is_own_label, modes))):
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
        after = table.names[table.names.index(name) + 1 :]
        modes = [mode for mode in modes if mode.length > 1 or mode.axis.name not in after]
        modes = plain_modes(modes, values, name, guessed)
    return name, modes, values


def _is_value_name(name: str) -> bool:
    return name.lower() in VALUE_NAMES


def _is_own_label(mode: Mode) -> bool:
    return is_number(str(mode.axis.name)) or mode.axis.name in (mode.axis.labels or ())


def _values(source: Source, table: Columns, cells: pd.Series, name: str) -> Array:
    if cells.dtype.kind in "biuf" and not source.missing_values:
        return frame_values(cells)
    codes, words = pd.factorize(cells, use_na_sentinel=False)
    words = words.astype(str).fillna("").str.strip()
    words = words.where(~words.isin(source.missing_values or ()), "")
    if (truths := words.str.lower()).isin(["true", "false", ""]).all():
        words = truths.map({"true": "1", "false": "0", "": ""})
    return column_numbers(words.to_numpy(object), table.separator, name, MARK_AS_MISSING)[codes]
