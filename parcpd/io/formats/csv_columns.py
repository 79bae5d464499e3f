"""The columns of a CSV file, through pandas, or through Arrow where that is faster."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.io.formats.delimited import GAPS, Table
from parcpd.io.formats.numbers import open_text
from parcpd.io.stored import Source

SPARE_COLUMNS = 8  # spreadsheets add empty ones
PIECE_CHARACTERS = 1 << 24
ARROW_FROM_BYTES = 1 << 20  # below this, loading its reader takes longer than pandas does


def read_columns(source: Source, table: Table, measured: Sequence[str]) -> dict[str, pd.Series]:
    """Text, but for those of the `measured` columns that are all plain numbers."""
    # Beside semicolons, a point may stand between thousands.
    is_plain = table.separator != ";" and not source.missing_values
    numeric = [table.names.index(name) for name in measured if is_plain]
    frame = _frame(source, table, numeric)
    if (plain := [k for k in numeric if frame[k].dtype.kind in "if"]) != numeric:
        frame = _frame(source, table, plain)
    filled = [np.asarray(column.notna() & (column != "")) for _, column in frame.items()]
    rows = np.any(filled, axis=0)
    if not rows.any():
        raise InputError("it has a header but no rows")
    columns = {}
    for k, name in zip(frame, [*table.names, *[""] * SPARE_COLUMNS], strict=False):
        if name in columns:
            raise InputError(f"it has two columns named {name!r}; is its first row a header?")
        if name:
            columns[name] = frame[k] if rows.all() else frame[k][rows]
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


def _frame(source: Source, table: Table, numeric: list[int]) -> pd.DataFrame:
    """Columns that no row has would cost as much as the others, so they come only on demand."""
    if (frame := _by_arrow(source, table, numeric)) is not None:
        return frame
    try:
        return _parsed(source, table, numeric, len(table.names))
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        return _parsed(source, table, numeric, len(table.names) + SPARE_COLUMNS)


def _by_arrow(source: Source, table: Table, numeric: list[int]) -> pd.DataFrame | None:
    """It codes labels as it reads, in a third of pandas' time, but takes only regular rows."""
    if source.path.stat().st_size < ARROW_FROM_BYTES or not find_spec("pyarrow"):
        return None
    import pyarrow as arrow
    from pyarrow import csv

    names, coded = list(map(str, range(len(table.names)))), arrow.dictionary("int32", "string")
    types = {name: arrow.float64() if k in numeric else coded for k, name in enumerate(names)}
    types |= {} if table.names[0] else {"0": arrow.int64()}
    options = (
        csv.ReadOptions(column_names=names),
        csv.ParseOptions(delimiter=table.separator, newlines_in_values=True),
        csv.ConvertOptions(column_types=types, null_values=list(GAPS)),
    )
    with open_text(source.path, table.encoding) as file, suppress(arrow.ArrowInvalid):
        for _ in range(table.skipped):
            file.readline()
        size = min(PIECE_CHARACTERS, source.path.stat().st_size // 4 + 1)  # each shows progress
        parts = []
        while piece := file.read(size) + file.readline():
            if piece.count('"') % 2:  # it ends within a cell
                return None
            parts.append(csv.read_csv(arrow.py_buffer(piece.encode()), *options))
        if not parts:
            return None
        frame = arrow.concat_tables(parts).to_pandas()
        texts = (frame[name].cat.categories for name in names if types[name] == coded)
        if not any(text.str.match(' +"').any() for text in texts):  # Arrow keeps those quotes
            return frame.rename(columns=int)
    return None


def _parsed(source: Source, table: Table, numeric: list[int], width: int) -> pd.DataFrame:
    """pandas chooses the types of the `numeric` columns, and of row names."""
    inferred = numeric if table.names[0] else [0, *numeric]
    with open_text(source.path, table.encoding) as file, warnings.catch_warnings():
        for _ in range(table.skipped):
            file.readline()
        warnings.simplefilter("error", pd.errors.ParserWarning)  # that it would drop cells
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # that not all are numbers
        return pd.read_csv(
            file,
            sep=table.separator,
            names=range(width),
            index_col=False,
            dtype={k: object for k in range(width) if k not in inferred},
            keep_default_na=False,
            na_values={k: [*GAPS, "nan", "NaN"] for k in numeric},
            skipinitialspace=True,
        )
