"""Which indices of a file's array a tensor keeps."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Shape
from parcpd.model.axis import ROUNDING, Axis

Selection = tuple[Sequence[int], ...]  # ascending indices for each mode: a range or a list
DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d(?::\d\d(?!\d)(?:\.\d+)?){0,2})?)?")
DECIMAL = re.compile(r"[-+]?\d+\.\d*")
END = re.compile(rf":\s*({DATE.pattern}(?=\s*(?::|$))|[^:]*)")  # a time has colons of its own


def everything(shape: Shape) -> Selection:
    return tuple(range(length) for length in shape)


def shape_of(selection: Selection) -> Shape:
    return tuple(map(len, selection))


def as_slices(select: Any) -> tuple[slice, ...]:
    """From slices, or from their text such as "0:10,:,5:". None selects everything."""
    if select is None:
        return ()
    parts = select.split(",") if isinstance(select, str) else select
    try:
        return tuple(map(_slice, [parts] if isinstance(parts, slice) else parts))
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "select must be a slice for each mode, with positive steps, such as 0:10,:,5: "
            f"(3:4 keeps index 3 alone); got {select!r}"
        ) from None


def slices_text(slices: Sequence[slice]) -> str:
    ends = ((s.start, s.stop, s.step)[: 3 if s.step else 2] for s in slices)
    return ",".join(":".join("" if n is None else str(n) for n in end) for end in ends)


def by_position(
    slices: Sequence[slice], kept: Selection, axes: Sequence[Axis]
) -> tuple[slice, ...]:
    """With indices for the labels and dates. A slice includes the label at its end."""

    def position(mode: int, end: Any, is_stop: bool) -> Any:
        axis = axes[mode].take(kept[mode]) if mode < len(axes) else Axis()
        if isinstance(end, str):
            return _place_of(end, axis, mode, is_stop)
        if axis.dates and end is not None and max(len(kept[mode]), 999) < end <= 9999:
            raise InputError(f"in select, {end} is an index; for the year, write {end}-01:{end}-12")
        return end

    return tuple(
        slice(position(mode, span.start, False), position(mode, span.stop, True), span.step)
        for mode, span in enumerate(slices)
    )


def _place_of(end: str, axis: Axis, mode: int, is_stop: bool) -> int:
    """A date stands for the whole of its last unit, as 2024-01 does for January."""
    if axis.dates and DATE.fullmatch(end):
        try:
            scale, limit = np.array(axis.labels, "datetime64"), np.datetime64(end) + is_stop
        except ValueError as error:
            raise InputError(f"select names {end!r}, which is no date") from error
        before = scale < limit
    elif end in (axis.labels or ()):
        return (axis.labels or []).index(end) + is_stop
    elif axis.values and DECIMAL.fullmatch(end):
        scale = np.array(axis.values)
        beyond = (scale - float(end)) * (1 if scale[0] <= scale[-1] else -1)
        slack = ROUNDING * np.abs(scale).max()
        before = beyond <= slack if is_stop else beyond < -slack
    else:
        raise InputError(f"select names {end!r}, but mode {mode} has no such label")
    if (before[1:] > before[:-1]).any():
        raise InputError(f"select names {end!r}, but mode {mode} is not in order; give indices")
    return int(before.sum())


def between(indices: Sequence[int], start: int, stop: int) -> tuple[slice, Sequence[int]]:
    """Where the indices from `start` to `stop` are, and those counted from `start`."""
    place = slice(bisect_left(indices, start), bisect_left(indices, stop))
    run = indices[place]
    if isinstance(run, range):
        return place, range(run.start - start, run.stop - start, run.step)
    return place, [index - start for index in run]


def narrowed(selection: Selection, slices: Sequence[slice]) -> Selection:
    """`selection[slices]`. As in NumPy, the modes after the last slice stay whole."""
    if len(slices) > len(selection):
        raise InputError(
            f"select has {len(slices)} slices, but the shape is {shape_text(shape_of(selection))}"
        )
    cut = tuple(indices[span] for indices, span in zip(selection, slices, strict=False))
    return cut + selection[len(slices) :]


def take(array: Array, selection: Selection) -> Array:
    """The selected entries: a view if every mode has a range."""
    for mode, indices in enumerate(selection):
        key: slice | Sequence[int] = indices
        if isinstance(indices, range):
            key = slice(indices.start, indices.stop, indices.step)
        array = array[(*[slice(None)] * mode, key)]
    return array


def cropped_axes(axes: Sequence[Axis], selection: Selection) -> tuple[Axis, ...]:
    return tuple(axis.take(indices) for axis, indices in zip(axes, selection, strict=False))


def _slice(part: Any) -> slice:
    if isinstance(part, str) and ":" in part:
        part = slice(*(text.strip() or None for text in END.findall(f":{part}")))
    span = slice(_end(part.start), _end(part.stop), part.step and index(_end(part.step)))
    if span.step is not None and span.step < 1:
        raise ValueError
    return span


def _end(end: Any) -> Any:
    """Text is a label, unless it is a plain whole number."""
    if isinstance(end, str):
        return int(end) if re.fullmatch(r"[-+]?\d+", end) else end
    return end if end is None else index(end)
