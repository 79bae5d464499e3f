"""Long CSV or TSV, through pandas: a header, a column of labels per mode, and one of values."""

from __future__ import annotations

import csv
import math
import unicodedata
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from parcpd.errors import InputError, shape_text
from parcpd.io import model_csv
from parcpd.io.delimited import MINUS, Table, column_numbers, find_table
from parcpd.io.numbers import IF_WHOLE, check_last_number, is_number, open_text, unended_tail
from parcpd.io.sparse import LARGEST_INDEX
from parcpd.io.stored import HoldsModel, Listed, Source, Stored
from parcpd.model import Array, Axis

SPARE_COLUMNS = 8  # spreadsheets add empty ones
VALUE_NAMES = ("value", "values", "val")


class Mode(NamedTuple):
    axis: Axis
    length: int
    indices: Array


def arrays(source: Source) -> list[Stored]:
    table = find_table(source.path)
    if model_csv.is_model(table):
        raise HoldsModel
    columns = _columns(source, table)
    name = _value_name(list(columns), source.variable)
    after = list(columns)[list(columns).index(name) + 1 :]
    cells = columns.pop(name)
    columns = {title: column for title, column in columns.items() if any(column)}
    modes = [_mode(title, column, table.separator) for title, column in columns.items()]
    if is_number(name) and (name != "0" or any(map(_is_own_label, modes))):
        raise InputError(
            f"its first row ends in the number {name}; a long table needs a header, "
            "then one row per entry with a label for each mode and one value"
        )
    values = column_numbers(cells, table.separator, name)
    if source.shape is None:
        # One text on every row, after the values, is a remark.
        modes = [mode for mode in modes if mode.length > 1 or mode.axis.name not in after]
        modes = _without_other_values(modes, source.variable)
        if source.variable is None and name.lower() not in VALUE_NAMES:
            _check_value_column(modes, values, name)
        _check_spellings(modes)
    shape = tuple(mode.length for mode in modes)
    _check_no_repeats(modes)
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


def _columns(source: Source, table: Table) -> dict[str, Array]:
    names = [*table.names, *[""] * SPARE_COLUMNS]
    with open_text(source.path) as file, warnings.catch_warnings():
        for _ in range(table.skipped):
            file.readline()
        warnings.simplefilter("error", pd.errors.ParserWarning)  # that it would drop cells
        frame = pd.read_csv(
            file,
            sep=table.separator,
            names=range(len(names)),
            index_col=False,
            # As categories, empty columns cost next to nothing.
            dtype={k: object if name or k == 0 else "category" for k, name in enumerate(names)},
            na_filter=False,
            skipinitialspace=True,
        )
    filled = [np.asarray(frame[k].values != "") for k in frame]
    rows = np.any(filled, axis=0)
    columns = {}
    if not rows.any():
        raise InputError("it has a header but no rows")
    for k, name in enumerate(names):
        if name in columns:
            raise InputError(f"it has two columns named {name!r}")
        if name:
            columns[name] = frame[k].to_numpy()[rows]
        elif filled[k].any() and (k or not frame[0][rows].is_unique):  # not row names
            row = ", ".join(filter(None, map(str, frame.iloc[filled[k].argmax()])))
            raise InputError(f"column {k + 1} has no name, but is filled in the row {row!r:.80}")
    return columns


def _value_name(names: list[str], variable: str | None) -> str:
    if variable is not None and variable not in names:
        raise InputError(f"it has no column {variable!r}; it has {', '.join(names)}")
    return variable or next((name for name in names if name.lower() in VALUE_NAMES), names[-1])


def _mode(name: str, cells: Array, separator: str) -> Mode:
    """Numbers in numeric order, or text in order of first appearance."""
    codes, spellings = pd.factorize(cells)
    tidy = [unicodedata.normalize("NFC", text.strip()) for text in spellings]
    merged, labels = pd.factorize(np.array(tidy, object))
    if "" in labels:
        raise InputError(f"a row has no label in the column {name!r}; is it truncated, or a note?")
    if all(is_number(label.replace(",", ".").replace(MINUS, "-")) for label in labels):
        numbers = column_numbers(labels, separator, name)
        if (np.abs(numbers) < LARGEST_INDEX).all():
            values, order = np.unique(numbers, return_inverse=True)
            return Mode(Axis(name, values.tolist()), len(values), order[merged][codes])
    return Mode(Axis(name, labels=labels.tolist()), len(labels), merged[codes])


def _is_own_label(mode: Mode) -> bool:
    return is_number(str(mode.axis.name)) or mode.axis.name in (mode.axis.labels or ())


def _repeats(indices: list[Array]) -> Array:
    return pd.DataFrame(dict(enumerate(indices))).duplicated().to_numpy()


def _is_full(modes: list[Mode]) -> bool:
    return all(len(mode.indices) == math.prod(m.length for m in modes) for mode in modes)


def _without_other_values(modes: list[Mode], variable: str | None) -> list[Mode]:
    """Look for columns that are no modes: the others fill a tensor and tell the rows apart."""
    if _is_full(modes):
        return modes
    rows = len(modes[0].indices)
    ranked = sorted(modes, key=lambda mode: mode.length)
    surplus = [mode for mode in modes if mode.length == rows > 4]
    for count in range(2, len(ranked)):
        size = math.prod(mode.length for mode in ranked[:count])
        if 4 < rows <= size < 2 * rows and not _repeats([m.indices for m in ranked[:count]]).any():
            surplus = ranked[count:]
            break
    names = [mode.axis.name for mode in surplus]
    measured = all(any(v % 1 for v in mode.axis.values or ()) for mode in surplus)
    if surplus and not (variable and measured):
        raise InputError(
            f"the column {names[0]!r} does not look like a mode. Name the column of values with "
            "variable (--variable) and remove any notes, or confirm the modes with shape "
            f"(--shape {shape_text(mode.length for mode in modes)})"
        )
    return [mode for mode in modes if mode.axis.name not in names]


def _check_value_column(modes: list[Mode], values: Array, name: str) -> None:
    """The last column is only a guess: refuse it if another would give a fuller tensor."""
    codes, distinct = pd.factorize(values)
    for mode in modes:
        others = [other.indices for other in modes if other is not mode]
        longer = mode.axis.values and mode.length > len(distinct)
        if longer and not _repeats([*others, codes]).any():
            raise InputError(
                f"its values could be in the column {mode.axis.name!r} or {name!r}; "
                "name one with variable (--variable)"
            )


def _check_spellings(modes: list[Mode]) -> None:
    """A slip in one label would pass for a new index, with all its other entries missing."""
    if _is_full(modes):
        return
    for mode in modes:
        labels = mode.axis.labels or []
        seen = dict[str, str]()
        words = [text for text in labels if not (is_number(text) and math.isfinite(float(text)))]
        doubts = [f"{word!r:.40} among numbers" for word in words if 2 * len(words) < len(labels)]
        for label in labels:
            plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
            if seen.setdefault(plain, label) != label:
                doubts.append(f"both {seen[plain]!r:.40} and {label!r:.40}")
        if doubts:
            raise InputError(
                f"the column {mode.axis.name!r} has {doubts[0]}; correct it, or confirm it with "
                f"shape (--shape {shape_text(mode.length for mode in modes)})"
            )


def _check_no_repeats(modes: list[Mode]) -> None:
    if len(modes) < 2:
        raise InputError("it needs two or more columns of labels, and one of values")
    if (repeated := _repeats([mode.indices for mode in modes])).any():
        row = repeated.argmax()
        labels = (f"{a.name}={(a.labels or a.values or [])[i[row]]}" for a, _, i in modes)
        raise InputError(f"it lists {', '.join(labels)} more than once")
