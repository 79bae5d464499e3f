"""The names and labels that go with a mode, and finding a mode or an index by them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import abridged

ROUNDING = 1.2e-7  # of an axis's largest value, as when it went through float32
NAMES_SHOWN = 8


@dataclass(frozen=True)
class Axis:
    """What is known of one mode: its name, and a number or a label for each index.

    Parameters
    ----------
    name : str, optional
        The mode's name.
    values : list of float, optional
        A coordinate for each index, such as a wavelength. Plots use it as their scale.
    labels : list of str, optional
        A name for each index, such as a sample's.
    unit : str, optional
        That of the values.
    dates : bool
        Whether the labels are dates or times, in ISO 8601.
    coordinates : dict of str to list, optional
        Further facts about each index, such as a patient's group.
    unobserved : list of int, optional
        In a fitted model, the indices that had no data, whose loadings are unknown.

    Examples
    --------
    >>> axes = [parcpd.Axis("sample", labels=["a", "b"]), parcpd.Axis("nm", [250.0, 260.0, 270.0])]
    >>> parcpd.CPModel(None, [np.ones((2, 1)), np.ones((3, 1))], axes).axes[0].labels
    ['a', 'b']
    """

    name: str | None = None
    values: list[float] | None = None
    labels: list[str] | None = None
    unit: str | None = None
    dates: bool = False
    coordinates: dict[str, list[Any]] | None = None
    unobserved: list[int] | None = None

    def take(self, indices: Sequence[int]) -> Axis:
        """The axis of those indices, in that order."""

        def taken(items: list[Any] | None) -> Any:
            return items and [items[i] for i in indices]

        unobserved = set(self.unobserved or ())
        return replace(
            self,
            values=taken(self.values),
            labels=taken(self.labels),
            coordinates=self.coordinates and {k: taken(v) for k, v in self.coordinates.items()},
            unobserved=(unobserved and [n for n, i in enumerate(indices) if i in unobserved])
            or None,
        )

    def completed_by(self, other: Axis) -> Axis:
        """With what `other` knows of the same indices, where this axis says nothing."""
        coordinates = (other.coordinates or {}) | (self.coordinates or {})
        base = self if self.labels or self.values else other
        name = self.name or other.name
        return replace(base, name=name, coordinates=coordinates or None, unobserved=self.unobserved)

    def index_name(self, index: int) -> str:
        if self.labels:
            return str(self.labels[index])
        return f"{self.values[index]:.8g}" if self.values else str(index)

    def indices_of(self, name: Any, length: int) -> list[int]:
        """Those with that label or value or, if the axis has neither, that number."""
        if self.labels:
            return [i for i, label in enumerate(self.labels) if label == str(name)]
        values = np.array(self.values or range(length))
        try:
            close = np.abs(values - float(name)) <= ROUNDING * np.abs(values)
        except (TypeError, ValueError):
            return []
        return np.flatnonzero(close).tolist()


def is_monotonic(values: np.ndarray) -> bool:
    """Strictly rising or falling, as a scale is."""
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def axis_from(name: Any, length: int, *scales: Any) -> Axis:
    """An axis with the numbers, text or dates among `scales` that have one entry per index."""
    axis = Axis(str(name) if name else None)
    for scale in map(np.ma.ravel, scales):
        if len(scale) != length or np.ma.is_masked(scale):
            continue
        items = np.ma.getdata(scale)
        if items.dtype.kind == "m":
            axis = replace(axis, values=(items / np.timedelta64(1, "s")).tolist(), unit="s")
        elif items.dtype.kind not in "biuf":
            axis = replace(axis, labels=texts(items), dates=items.dtype.kind == "M")
        elif np.isfinite(items).all():
            axis = replace(axis, values=items.astype(float).tolist())
    return axis


def axis_of_index(index: Any) -> Axis:
    """Of a pandas index. One that only counts from 0 says nothing, and a time zone becomes UTC."""
    if type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1):
        return axis_from(index.name, 0)
    if getattr(index, "tz", None):
        index = index.tz_convert(None)
    return axis_from(index.name, len(index), index.to_numpy())


def texts(items: np.ndarray) -> list[str]:
    """Dates are written in the coarsest unit that loses nothing, so equal ones have equal text."""
    if items.dtype.kind == "M":
        known = items[~np.isnat(items)]
        exact = (u for u in ("D", "s", "ms", "us") if (known.astype(f"M8[{u}]") == known).all())
        return items.astype(f"M8[{next(exact, 'ns')}]").astype(str).tolist()
    return list(map(_text, items))


def coordinate_from(values: Any) -> list[Any]:
    """JSON values: numbers, text, or None where nothing is known."""
    items = values if isinstance(values, np.ndarray) else np.array(list(values), object)
    if items.dtype.kind == "M":
        return [None if text == "NaT" else text for text in texts(items)]
    entries = [None if _is_unknown(item) else item for item in items.tolist()]
    if all(isinstance(entry, Real | np.bool_ | None) for entry in entries):
        return [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]
    return [entry if entry is None else _text(entry) for entry in entries]


def _is_unknown(item: Any) -> bool:
    """None, NaN, or the NA of pandas, which is not even equal to itself."""
    equal = item == item
    return item is None or not (isinstance(equal, bool | np.bool_) and equal)


def _text(item: Any) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def mode_name(axes: Sequence[Axis], mode: int) -> str:
    return axes[mode].name or f"mode {mode}"


def mode_number(axes: Sequence[Axis], mode: Any, what: str = "mode") -> int:
    """From a mode's number or its name."""
    names = [axis.name for axis in axes]
    if isinstance(mode, str) and names.count(mode) == 1:
        return names.index(mode)
    if isinstance(mode, str) and mode.isdecimal():  # as a command line or a JSON key gives it
        mode = int(mode)
    is_number = isinstance(mode, Integral) and not isinstance(mode, bool)
    if is_number and 0 <= mode < len(axes):
        return int(mode)
    known = f", or {abridged([repr(n) for n in names if n], NAMES_SHOWN)}" if any(names) else ""
    given = f"mode {mode}" if is_number else repr(mode)
    raise InputError(f"{what} names {given}, but the modes are 0 to {len(axes) - 1}{known}")


def mode_numbers(axes: Sequence[Axis], modes: Any, what: str) -> tuple[int, ...]:
    """From one mode or several, without repeats and in the order given. None stands for none."""
    if modes is None:
        return ()
    several = isinstance(modes, Iterable) and not isinstance(modes, str)
    return tuple(dict.fromkeys(mode_number(axes, k, what) for k in (modes if several else [modes])))
