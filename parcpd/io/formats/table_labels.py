"""A table's column as the axis of a mode."""

from __future__ import annotations

import re
import unicodedata

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.delimited import MINUS, column_numbers, looks_numeric
from parcpd.io.formats.entry_lists import LARGEST_INDEX
from parcpd.io.tables import Mode, mode_of_column
from parcpd.model.axis import Axis

DATE = re.compile(r"\d{4}-\d\d-\d\d.*")
PADDED = re.compile(r"0\d+")
# Wells such as 1E1, and months such as 11.2023, only look like numbers.
CODES = re.compile(r"\d+[eE]\d+"), re.compile(r"(0?[1-9]|1[012])\.(19|20)\d\d")
TENTH = re.compile(r"(\d+)\.([1-9]\d*0)")


def mode_of(name: str, cells: pd.Series, separator: str) -> Mode:
    """Numbers and dates in their order, or text in order of first appearance."""
    if cells.dtype.kind in "biufmM":
        return mode_of_column(pd.Index(cells, name=name))
    codes, spellings = _coded(cells)
    tidy = [unicodedata.normalize("NFC", text.strip()) for text in spellings.astype(str).fillna("")]
    merged, labels = pd.factorize(np.array(tidy, object))
    if "" in labels:
        raise InputError(
            f"a row has no label in the column {name!r}; is it cut, a note, or merged?"
        )
    mode = _ordered(name, labels, separator)
    places = mode.indices[merged].astype(np.int32)
    return mode._replace(
        indices=codes if np.array_equal(places, range(len(places))) else places[codes]
    )


def _coded(cells: pd.Series) -> tuple[Array, pd.Index]:
    """As `pandas.factorize`, which would hash each cell of categories that are already in order."""
    if cells.dtype == "category":
        codes = cells.cat.codes.to_numpy()
        if np.array_equal(pd.unique(codes), range(len(cells.cat.categories))):
            return codes, cells.cat.categories
    return pd.factorize(cells, use_na_sentinel=False)


def _ordered(name: str, labels: Array, separator: str) -> Mode:
    """With an index for each of the different labels."""
    if all(map(DATE.fullmatch, labels)):
        dates = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True)
        if not dates.hasnans:
            return mode_of_column(dates.rename(name or None))
    order = np.arange(len(labels))
    numeric = all(looks_numeric(label.replace(MINUS, "-")) for label in labels)
    coded = any(all(map(code.fullmatch, labels)) for code in CODES)
    if numeric and not coded and not _is_numbering(set(labels)):
        numbers = column_numbers(labels, separator, name)
        if any(map(PADDED.fullmatch, labels)):
            order = np.argsort(numbers, kind="stable")
        elif (np.abs(numbers) < LARGEST_INDEX).all():
            values, places = np.unique(numbers, return_inverse=True)
            return Mode(Axis(name or None, values.tolist()), len(values), places)
    return Mode(Axis(name or None, labels=labels[order].tolist()), len(labels), np.argsort(order))


def _is_numbering(labels: set[str]) -> bool:
    """Whether 1.10 comes after 1.9, as a plot's or a question's number does, and is not 1.1."""
    if any(re.search(r"\.0\d", label) for label in labels):  # only a decimal is padded so
        return False
    tens = [match for match in map(TENTH.fullmatch, labels) if match and match[0][:-1] in labels]
    return bool(tens) and all(f"{match[1]}.{int(match[2]) - 1}" in labels for match in tens)
