"""Tensors from the tables of pandas."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import abridged
from parcpd.base.types import Array
from parcpd.io.stored import Listed, require_room
from parcpd.model.axis import Axis, axis_of_index

COLUMNS_SHOWN = 20
MARKS_PER_ROW = 16  # up to here, marking the combinations takes less memory than hashing the rows


class Mode(NamedTuple):
    axis: Axis
    length: int
    indices: Array  # for each row


def check_columns(wanted: Sequence[Any], names: Sequence[Any]) -> None:
    for name in wanted:
        if name not in names:
            known = abridged(list(map(str, names)), COLUMNS_SHOWN)
            raise InputError(f"the table has no column {name!r}; it has {known}")
        if wanted.count(name) > 1:
            raise InputError(f"the column {name!r} is named twice; it can be one mode, or values")


def mode_of_column(column: Any) -> Mode:
    """Of a pandas index. Numbers and dates are sorted, and text keeps its order of appearance."""
    is_ordered = column.dtype.kind in "biufmM" or column.dtype == "category"
    codes, labels = sys.modules["pandas"].factorize(column, sort=is_ordered)
    if (codes < 0).any():
        raise InputError(f"row {codes.argmin()} of the table has no label for {column.name!r}")
    return Mode(axis_of_index(labels.rename(column.name)), len(labels), codes)


def repeats(indices: Sequence[Array]) -> Array:
    """Whether each row is the same as an earlier one."""
    rows, shape = len(indices[0]), [int(column.max()) + 1 for column in indices]
    if math.prod(shape) <= MARKS_PER_ROW * rows:
        seen = np.zeros(shape, bool)
        seen[*indices] = True
        if np.count_nonzero(seen) == rows:
            return np.zeros(rows, bool)
    return sys.modules["pandas"].DataFrame(dict(enumerate(indices))).duplicated().to_numpy()


def table_entries(
    modes: Sequence[Mode], values: Array | None, unlisted: str | None, name: str = ""
) -> Listed:
    """With no `values`, each row counts as 1."""
    if len(modes) < 2:
        raise InputError("the table needs two or more columns of labels, and one of values")
    shape, indices = tuple(mode.length for mode in modes), [mode.indices for mode in modes]
    if values is None:
        values, unlisted = np.ones(len(indices[0])), unlisted or "zero"
    elif unlisted != "zero" and (repeated := repeats(indices)).any():
        row = repeated.argmax()
        labels = (f"{axis.name}={axis.index_name(column[row])}" for axis, _, column in modes)
        raise InputError(
            f"the table lists {', '.join(labels)} more than once; if its rows are amounts that add "
            "up, give unlisted='zero' (--unlisted zero)"
        )
    is_sparse = 2 * len(values) < math.prod(shape)
    if unlisted is None and is_sparse and (values > 0).all() and (values % 1 == 0).all():
        raise InputError(
            "the table lists few of the combinations, with whole numbers and no zero. Say what the "
            "others are with unlisted: zero as for counts (--unlisted zero), or missing as for "
            "ratings (--unlisted missing)"
        )
    return Listed(
        name=name,
        shape=shape,
        dtype=values.dtype,
        axes=tuple(mode.axis for mode in modes),
        indices=indices,
        values=values,
        unlisted=unlisted or "missing",
    )


def frame_entries(table: Any, modes: Any, values: Any, unlisted: str | None) -> Listed:
    if type(table).__module__.partition(".")[0] != "pandas" or not hasattr(table, "columns"):
        raise InputError(f"table must be a pandas DataFrame; got {type(table).__name__}")
    if isinstance(modes, str) or not np.iterable(modes):
        raise InputError(f"modes must be a list of two or more columns' names; got {modes!r}")
    wanted = [*modes, *([] if values is None else [values])]
    table = table.reset_index([n for n in table.index.names if n in wanted and n not in table])
    check_columns(wanted, list(table.columns))
    if table.empty or table[wanted].shape[1] > len(wanted):
        raise InputError("the table has no rows, or two columns of one name")
    found = [mode_of_column(sys.modules["pandas"].Index(table[name])) for name in modes]
    return table_entries(found, None if values is None else frame_values(table[values]), unlisted)


def frame_values(table: Any) -> Array:
    """A DataFrame's or a Series's numbers, with NaN for any kind of missing value."""
    kinds = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    if any(kind.kind in "cmM" for kind in kinds):
        raise InputError(f"the table must hold real numbers, not {', '.join(map(str, kinds))}")
    try:
        dtype = np.float32 if kinds == {np.dtype(np.float32)} else np.float64
        return table.to_numpy(dtype, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the table must hold only numbers ({error}); move its labels into the index, with "
            "set_index"
        ) from error


def series_values(series: Any) -> tuple[Array, tuple[Axis, ...]]:
    """Each level of the index is a mode, and what is not listed is missing."""
    index = series.index
    if index.nlevels < 2:
        raise InputError("a Series needs a MultiIndex, with a level for each mode")
    modes = [mode_of_column(index.get_level_values(level)) for level in range(index.nlevels)]
    if not index.is_unique:
        raise InputError(
            f"the table lists {index[index.duplicated()].tolist()[0]} more than once; add a level "
            "that tells the rows apart, or combine them with groupby"
        )
    shape, values = [mode.length for mode in modes], frame_values(series)
    require_room(values.itemsize * math.prod(shape))
    array = np.full(shape, np.nan, values.dtype)
    array[*(mode.indices for mode in modes)] = values
    return array, tuple(mode.axis for mode in modes)
