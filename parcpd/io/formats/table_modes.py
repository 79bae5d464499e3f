"""Which columns of a long table are its modes, and what their indices are."""

from __future__ import annotations

import math
import re
import unicodedata

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.delimited import GAPS, MINUS, column_numbers, looks_numeric
from parcpd.io.formats.entry_lists import LARGEST_INDEX
from parcpd.io.formats.numbers import is_number
from parcpd.io.tables import Mode, mode_of_column, repeats
from parcpd.model.axis import ROUNDING, Axis

CONFIRMING_ROWS = 12  # fewer could follow another column by chance
DATE = re.compile(r"\d{4}-\d\d-\d\d.*")
PADDED = re.compile(r"0\d+")
# Wells such as 1E1, and months such as 11.2023, only look like numbers.
CODES = re.compile(r"\d+[eE]\d+"), re.compile(r"(0?[1-9]|1[012])\.(19|20)\d\d")
TENTH = re.compile(r"(\d+)\.([1-9]\d*0)")


def without_gappy_variables(columns: dict[str, Array]) -> dict[str, Array]:
    """Numbers with gaps are no labels, if the other columns tell the rows apart."""

    def has_numbers_and_gaps(words: set[str]) -> bool:
        return bool(words & GAPS) and all(looks_numeric(w) for w in words - GAPS)

    kept = {name: cells for name, cells in columns.items() if not has_numbers_and_gaps(set(cells))}
    if 2 <= len(kept) < len(columns) and not repeats(list(kept.values())).any():
        return kept
    return columns


def mode_of(name: str, cells: Array, separator: str) -> Mode:
    """Numbers and dates in their order, or text in order of first appearance."""
    codes, spellings = pd.factorize(cells)
    tidy = [unicodedata.normalize("NFC", text.strip()) for text in spellings]
    merged, labels = pd.factorize(np.array(tidy, object))
    if "" in labels:
        raise InputError(f"a row has no label in the column {name!r}; is it truncated, or a note?")
    if all(map(DATE.fullmatch, labels)):
        dates = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True)
        if not dates.hasnans:
            mode = mode_of_column(dates.rename(name))
            return mode._replace(indices=mode.indices[merged][codes])
    numeric = all(looks_numeric(label.replace(MINUS, "-")) for label in labels)
    coded = any(all(map(code.fullmatch, labels)) for code in CODES)
    if numeric and not coded and not _is_numbering(set(labels)):
        numbers = column_numbers(labels, separator, name)
        if any(map(PADDED.fullmatch, labels)):
            rising = np.argsort(numbers, kind="stable")
            axis = Axis(name or None, labels=labels[rising].tolist())
            return Mode(axis, len(labels), np.argsort(rising)[merged][codes])
        if (np.abs(numbers) < LARGEST_INDEX).all():
            values, order = np.unique(numbers, return_inverse=True)
            return Mode(Axis(name or None, values.tolist()), len(values), order[merged][codes])
    return Mode(Axis(name or None, labels=labels.tolist()), len(labels), merged[codes])


def _is_numbering(labels: set[str]) -> bool:
    """Whether 1.10 comes after 1.9, as a plot's or a question's number does, and is not 1.1."""
    if any(re.search(r"\.0\d", label) for label in labels):  # only a decimal is padded so
        return False
    tens = [match for match in map(TENTH.fullmatch, labels) if match and match[0][:-1] in labels]
    return bool(tens) and all(f"{match[1]}.{int(match[2]) - 1}" in labels for match in tens)


def is_own_label(mode: Mode) -> bool:
    return is_number(str(mode.axis.name)) or mode.axis.name in (mode.axis.labels or ())


def true_modes(
    modes: list[Mode], values: Array, value_name: str | None, variable: str | None
) -> list[Mode]:
    """Without the columns that only describe, or a refusal. `value_name` is that of a guess."""
    if not _is_full(modes):
        modes = _without_attributes(_without_rounding(modes))
    modes = _without_other_values(modes, variable)
    if value_name is not None:
        _check_value_column(modes, values, value_name)
    _check_spellings(modes)
    return modes


def _without_rounding(modes: list[Mode]) -> list[Mode]:
    """0.3 and 0.30000000000000004 are one label, if labels recur and no two rows then clash."""
    for k, (axis, _, indices) in enumerate(modes):
        values = np.array(axis.values or [0])
        whole = values % 1 == 0
        close = (np.diff(values) <= ROUNDING * np.abs(values).max()) & ~(whole[1:] & whole[:-1])
        if 0 < close.sum() <= len(values) / 2 <= len(indices) / 4:
            runs = np.split(values, np.flatnonzero(~close) + 1)
            shortest = [min(run.tolist(), key=lambda value: len(repr(value))) for run in runs]
            merged = Mode(Axis(axis.name, shortest), len(runs), np.cumsum([0, *~close])[indices])
            others = [mode.indices for mode in modes[:k] + modes[k + 1 :]]
            if not repeats([*others, merged.indices]).any():
                modes = [*modes[:k], merged, *modes[k + 1 :]]
    return modes


def _without_attributes(modes: list[Mode]) -> list[Mode]:
    """A column that another one settles, as a sample does its group, is no mode."""
    for key in sorted(modes, key=lambda mode: -mode.length):
        if len(key.indices) < 2 * key.length + CONFIRMING_ROWS or not any(m is key for m in modes):
            continue
        others = (mode for mode in modes if mode is not key and 1 < mode.length <= key.length)
        attributes = [m for m in others if _count([key.indices, m.indices]) == key.length]
        coarser = [mode for mode in attributes if mode.length < key.length]
        if len(coarser) > 1 and _count([mode.indices for mode in coarser]) == key.length:
            names = " and ".join(repr(mode.axis.name) for mode in coarser)
            raise InputError(
                f"either {key.axis.name!r} is a mode, or {names} are; remove the other columns"
            )
        if len(modes) - len(attributes) >= 2:
            modes = [mode for mode in modes if not any(mode is other for other in attributes)]
    return modes


def _count(indices: list[Array]) -> int:
    """The number of different rows."""
    return int((~repeats(indices)).sum())


def _is_full(modes: list[Mode]) -> bool:
    return all(len(mode.indices) == math.prod(m.length for m in modes) for mode in modes)


def _without_other_values(modes: list[Mode], variable: str | None) -> list[Mode]:
    """Look for columns that are no modes: the others fill a tensor and tell the rows apart."""
    if _is_full(modes):
        return modes
    rows = len(modes[0].indices)
    ranked = sorted(modes, key=lambda mode: mode.length)
    surplus = [mode for mode in modes if mode.length == rows]
    if rows <= 4 and len(surplus) < len(modes):  # so few labels may all differ by chance
        surplus = []
    choices = [ranked[:count] for count in range(2, len(modes))]
    if len(modes) > 2 and rows > CONFIRMING_ROWS:  # short columns, such as flags
        choices += [modes[:count] for count in range(2, len(modes))]
        choices += [modes[:k] + modes[k + 1 :] for k in range(len(modes))]
    for kept in choices:
        size = math.prod(mode.length for mode in kept)
        if 4 < rows <= size < 2 * rows and not repeats([mode.indices for mode in kept]).any():
            surplus = [mode for mode in ranked if not any(mode is other for other in kept)]
            break
    names = [mode.axis.name for mode in surplus]
    measured = all(any(v % 1 for v in mode.axis.values or ()) for mode in surplus)
    if surplus and not (variable and measured):
        raise InputError(
            f"the column {names[0]!r} does not look like a mode. Name the columns of labels with "
            "modes (--modes), and that of the values with variable (--variable); several columns "
            "of values make one more mode"
        )
    return [mode for mode in modes if mode.axis.name not in names]


def _check_value_column(modes: list[Mode], values: Array, name: str) -> None:
    """The last column is only a guess: refuse it if another would give a fuller tensor."""
    codes, distinct = pd.factorize(values)
    for mode in modes:
        others = [other.indices for other in modes if other is not mode]
        longer = mode.axis.values and mode.length > len(distinct)
        if longer and not repeats([*others, codes]).any():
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
            plain = repr(float(plain)) if TENTH.fullmatch(plain) else plain
            plain = plain.lstrip("0") if plain.isdecimal() else plain
            if seen.setdefault(plain, label) != label:
                doubts.append(f"both {seen[plain]!r:.40} and {label!r:.40}")
        if doubts:
            raise InputError(
                f"the column {mode.axis.name!r} has {doubts[0]}; correct it, or confirm it with "
                f"modes (--modes {','.join(str(mode.axis.name) for mode in modes)})"
            )
