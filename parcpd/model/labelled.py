"""Axes and factors as the objects of pandas and xarray."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from parcpd.base.optional import imported
from parcpd.base.types import Array
from parcpd.model.axis import Axis

COMPONENT = "component"


def with_unknowns(factor: Array, axis: Axis) -> Array:
    """A copy with NaN in the rows that had no data."""
    factor = factor.copy()
    factor[axis.unobserved or []] = np.nan
    return factor


def mode_keys(axes: Sequence[Axis]) -> list[Any]:
    """Each mode's name or, if it has none of its own, its number."""
    names = [axis.name for axis in axes]
    return [name if name and names.count(name) == 1 else k for k, name in enumerate(names)]


def frames(factors: Sequence[Array], axes: Sequence[Axis]) -> dict[Any, Any]:
    pandas = imported("pandas", "labelled tables")
    columns = pandas.RangeIndex(factors[0].shape[1], name=COMPONENT)
    return {
        key: pandas.DataFrame(with_unknowns(factor, axis), _scale(axis), columns).rename_axis(
            axis.name
        )
        for key, factor, axis in zip(mode_keys(axes), factors, axes, strict=True)
    }


def data_array(values: Array, axes: Sequence[Axis]) -> Any:
    dimensions = dimension_names(axes)
    coordinates = _coordinates(axes, dimensions)
    return imported("xarray", "labelled arrays").DataArray(values, coordinates, dimensions)


def dataset(factors: Sequence[Array], axes: Sequence[Axis], **by_component: Array) -> Any:
    dimensions = dimension_names(axes)
    variables: dict[str, Any] = {name: (COMPONENT, v.copy()) for name, v in by_component.items()}
    for mode, (factor, axis) in enumerate(zip(factors, axes, strict=True)):
        variables[f"factor_{mode}"] = (dimensions[mode], COMPONENT), with_unknowns(factor, axis)
    coordinates = _coordinates(axes, dimensions) | {COMPONENT: np.arange(factors[0].shape[1])}
    return imported("xarray", "labelled arrays").Dataset(variables, coordinates)


def dimension_names(axes: Sequence[Axis]) -> list[str]:
    keys = enumerate(mode_keys(axes))
    return [key if key not in (mode, COMPONENT) else f"mode_{mode}" for mode, key in keys]


def _coordinates(axes: Sequence[Axis], dimensions: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for dimension, axis in zip(dimensions, axes, strict=True):
        found |= {name: (dimension, items) for name, items in (axis.coordinates or {}).items()}
        if (scale := _scale(axis)) is not None:
            found[dimension] = dimension, scale, {"units": axis.unit} if axis.unit else {}
    return found


def _scale(axis: Axis) -> Any:
    return np.array(axis.labels, "datetime64") if axis.dates else axis.labels or axis.values
