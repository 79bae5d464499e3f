"""Axes as the coordinate variables of the CF conventions, which xarray reads and writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.optional import imported
from parcpd.base.types import Array, Shape
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.stored import Tiled
from parcpd.model.axis import Axis, axis_from, coordinate_from
from parcpd.model.labelled import dimension_names

TENSOR = "X"
LABELS = "_label"  # ends the name of the labels of a mode that has values too
NO_TIME = np.iinfo(np.int64).min  # as xarray writes NaT
TIME_UNITS = {"D": "days", "s": "seconds", "us": "microseconds", "ns": "nanoseconds"}


class Variable(NamedTuple):
    name: str
    entries: Array  # numbers, or text as objects
    attributes: Mapping[str, Any]


class Dimension(NamedTuple):
    name: str
    length: int
    variables: list[Variable]  # the first has the dimension's name, unless it has no scale


def decoded(variable: Variable) -> Variable:
    """Unpacked, from a format whose library does not do that."""
    entries = variable.entries
    plain = Tiled(shape=entries.shape, dtype=entries.dtype, read=entries.__getitem__)
    return variable._replace(entries=unpacked(plain, variable.attributes).read((slice(None),)))


def axis_along(name: str | None, length: int, own: Variable | None, others: list[Variable]) -> Axis:
    axis = Axis(name) if own is None else axis_from(name, length, _with_dates(own))
    if own is not None and axis.values and "units" in own.attributes:
        unit, calendar = _text(own.attributes["units"]), own.attributes.get("calendar")
        if " since " in unit and calendar:  # worded so that no reader takes it for a real date
            unit = f"{unit.replace(' since ', ' from ')} in the {_text(calendar)} calendar"
        axis = replace(axis, unit=unit)
    coordinates = {other.name: coordinate_from(_with_dates(other)) for other in others}
    if own is not None and axis.values and (labels := coordinates.pop(own.name + LABELS, None)):
        axis = replace(axis, labels=list(map(str, labels)))
    return replace(axis, coordinates=coordinates or None)


def coordinate_names(attributes: Mapping[str, Any]) -> list[str]:
    return _text(attributes.get("coordinates", "")).split()


def _with_dates(variable: Variable) -> Array:
    entries, units = variable.entries, _text(variable.attributes.get("units", ""))
    if " since " not in units or np.ma.is_masked(entries):
        return entries
    if (entries == NO_TIME).any():
        return np.ma.masked_equal(entries, NO_TIME)
    if units.startswith("nanoseconds"):  # which cftime does not know
        return np.datetime64(units.partition(" since ")[2], "ns") + entries.astype("m8[ns]")
    calendar = _text(variable.attributes.get("calendar", "standard"))
    cftime = imported("cftime", "times")
    with suppress(ValueError):  # a model's calendar, such as one of 360 days, stays numbers
        return np.array(cftime.num2pydate(entries, units, calendar), "M8[us]")
    return entries


def _text(attribute: Any) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)


def dimensions_of(axes: Sequence[Axis], shape: Shape) -> list[Dimension]:
    """With names that are all different, and that a file can have."""
    taken = {TENSOR}

    def claim(wanted: str) -> str:
        name = "".join(c if c.isalnum() or c in "_- " else "_" for c in wanted).strip() or "_"
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    dimensions = [
        Dimension(claim(name), n, []) for name, n in zip(dimension_names(axes), shape, strict=True)
    ]
    for (name, _, variables), axis in zip(dimensions, axes, strict=True):
        others = dict(axis.coordinates or {})
        if axis.dates:
            variables.append(_times(name, np.array(axis.labels, "datetime64")))
        elif axis.values:
            units = {"units": axis.unit} if axis.unit else {}
            variables.append(Variable(name, np.array(axis.values, float), units))
            others |= {name + LABELS: axis.labels} if axis.labels else {}
        elif axis.labels:
            variables.append(Variable(name, np.array(axis.labels, object), {}))
        # The attribute that lists these has spaces between them.
        variables += (_secondary(claim(key.replace(" ", "_")), others[key]) for key in others)
    return dimensions


def tensor_attributes(dimensions: list[Dimension]) -> dict[str, str]:
    names = [v.name for d in dimensions for v in d.variables if v.name != d.name]
    return {"coordinates": " ".join(names)} if names else {}


def _times(name: str, times: Array) -> Variable:
    unit = next(u for u in TIME_UNITS if u == "ns" or (times.astype(f"M8[{u}]") == times).all())
    attributes = {
        "units": f"{TIME_UNITS[unit]} since 1970-01-01",
        "calendar": "proleptic_gregorian",
    }
    return Variable(name, times.astype(f"M8[{unit}]").astype(np.int64), attributes)


def _secondary(name: str, items: list[Any]) -> Variable:
    if any(isinstance(item, str) for item in items):
        return Variable(name, np.array([item or "" for item in items], object), {})
    return Variable(name, np.array(items, float), {})
