"""Whether a table is plain: each column but that of the values is a mode, or describes one."""

from __future__ import annotations

import math
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.numbers import is_number
from parcpd.io.formats.table_labels import TENTH
from parcpd.io.tables import Mode, repeats
from parcpd.model.axis import ROUNDING, Axis

CONFIRMING_ROWS = 12  # fewer could follow another column by chance
NAME_THE_MODES = "name the columns of labels with modes (--modes)"


def plain_modes(modes: list[Mode], values: Array, name: str, guessed: bool) -> list[Mode]:
    """Or a refusal that gives the options. `name` is that of the values, which may be `guessed`."""
    if not _is_full(modes):
        modes = _with_coordinates(_without_rounding(modes))
    if not _is_full(modes):
        _check_surplus(modes, name)
    if guessed:
        _check_value_column(modes, values, name)
    if not _is_full(modes):
        _check_spellings(modes)
    return modes


def _option(modes: list[Mode]) -> str:
    return f"--modes {','.join(str(mode.axis.name) for mode in modes)}"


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


def _with_coordinates(modes: list[Mode]) -> list[Mode]:
    """A column that another one settles, as a sample does its group, is a coordinate of it."""
    for key in sorted(modes, key=lambda mode: -mode.length):
        if len(key.indices) < 2 * key.length + CONFIRMING_ROWS or not any(m is key for m in modes):
            continue
        others = (mode for mode in modes if mode is not key and 1 < mode.length <= key.length)
        attributes = [m for m in others if _count([key.indices, m.indices]) == key.length]
        coarser = [mode for mode in attributes if mode.length < key.length]
        if len(coarser) > 1 and _count([mode.indices for mode in coarser]) == key.length:
            names = " and ".join(repr(mode.axis.name) for mode in coarser)
            raise InputError(
                f"either {key.axis.name!r} is a mode, or {names} are; {NAME_THE_MODES}"
            )
        if attributes and len(modes) - len(attributes) >= 2:
            described = _described(key, attributes)
            kept = (mode for mode in modes if not any(mode is other for other in attributes))
            modes = [described if mode is key else mode for mode in kept]
    return modes


def _described(key: Mode, attributes: list[Mode]) -> Mode:
    rows = np.unique(key.indices, return_index=True)[1]
    axes = (mode.axis.take(mode.indices[rows].tolist()) for mode in attributes)
    coordinates = {str(axis.name): list(axis.labels or axis.values or ()) for axis in axes}
    return key._replace(axis=replace(key.axis, coordinates=coordinates))


def _count(indices: list[Array]) -> int:
    """The number of different rows."""
    return int((~repeats(indices)).sum())


def _is_full(modes: list[Mode]) -> bool:
    return all(len(mode.indices) == math.prod(m.length for m in modes) for mode in modes)


def _check_surplus(modes: list[Mode], name: str) -> None:
    """Refuse columns that look like notes or measurements, as the others fill a tensor."""
    rows = len(modes[0].indices)
    ranked = sorted(modes, key=lambda mode: mode.length)
    choices = [ranked[:count] for count in range(2, len(modes))]
    if len(modes) > 2 and rows > CONFIRMING_ROWS:  # short columns, such as flags
        choices += [modes[:count] for count in range(2, len(modes))]
        choices += [modes[:k] + modes[k + 1 :] for k in range(len(modes))]
    for kept in choices:
        size = math.prod(mode.length for mode in kept)
        if 4 < rows <= size < 2 * rows and not repeats([mode.indices for mode in kept]).any():
            names = {mode.axis.name for mode in kept}
            option = _option([mode for mode in modes if mode.axis.name in names])
            surplus = next(mode.axis.name for mode in ranked if mode.axis.name not in names)
            raise InputError(
                f"the column {surplus!r} does not look like a mode. For the values in {name!r} "
                f"alone, give {option} --variable {name}; without --variable, the other columns "
                f"make one more mode. If it is a mode, give {_option(modes)}"
            )
    keys = [mode for mode in modes if mode.length == rows]
    if keys and (rows > 4 or len(keys) == len(modes)):  # a few labels may all differ by chance
        raise InputError(
            f"the column {keys[0].axis.name!r} does not look like a mode, as no label recurs; "
            f"{NAME_THE_MODES}. For a matrix, that is {_option(modes[:1])}"
        )


def _check_value_column(modes: list[Mode], values: Array, name: str) -> None:
    """The last column is only a guess: refuse it if another would give a fuller tensor."""
    longest = max((mode.length for mode in modes), default=0)
    if len(pd.unique(values[: 4 * longest])) >= longest:  # as is usual, and soon seen
        return
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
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
                f"modes ({_option(modes)})"
            )
