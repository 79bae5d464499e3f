"""A sheet of an Excel workbook. It goes through CSV, so that the same layouts are understood."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.optional import imported
from parcpd.io.formats import csv_table
from parcpd.io.stored import Source, Stored, require_room

BYTES_PER_FILE_BYTE = 50  # openpyxl's own figure for the memory that a workbook takes


def arrays(source: Source) -> list[Stored]:
    imported("openpyxl", "Excel workbooks")
    require_room(BYTES_PER_FILE_BYTE * source.path.stat().st_size)
    with pd.ExcelFile(source.path, "openpyxl") as book, TemporaryDirectory() as folder:
        cells = pd.read_excel(
            book, _sheet(book, source.sheet), header=None, dtype=object, na_filter=False
        )
        cells.to_csv(text := Path(folder, "sheet.csv"), header=False, index=False)
        return csv_table.arrays(replace(source, path=text))


def _sheet(book: pd.ExcelFile, wanted: str | None) -> str:
    names = [str(name) for name in book.sheet_names]
    if wanted is None:
        names = [
            name for name in names if not pd.read_excel(book, name, header=None, nrows=50).empty
        ]
        if len(names) == 1:
            return names[0]
    elif wanted in names:
        return wanted
    if not names:
        raise InputError("it is empty")
    raise InputError(f"it has the sheets {', '.join(names)}; choose one with sheet (--sheet)")
