"""NetCDF, classic and 4, through netCDF4, which applies fill values and scaling."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import netCDF4
import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array, Box
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.formats.netcdf_header import classic_size
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model.axis import Axis, axis_from, coordinate_from


def arrays(source: Source) -> list[Stored]:
    size, needed = source.path.stat().st_size, classic_size(source.path)
    if size < needed:  # the library would read the lost end as zeros
        raise InputError(f"it is truncated: it has {size} of its {needed} bytes")
    # An absolute path is never taken for a URL.
    return list(_variables(source.closing.enter_context(netCDF4.Dataset(source.path.resolve()))))


def _variables(group: Any) -> Iterator[Stored]:
    bounds = {getattr(variable, "bounds", None) for variable in group.variables.values()}
    for name, variable in group.variables.items():
        if variable.ndim >= 2 and name not in bounds:
            yield open_array(variable)
    for child in group.groups.values():
        yield from _variables(child)


def open_array(variable: Any) -> Stored:
    """Reading it leaves the variable's settings as they were, since it may be a caller's."""
    array, settings = _stored(variable), (variable.mask, variable.scale)
    read, needed = array.read, not _is_unpacked_here(variable)

    def with_settings(box: Box) -> Array:
        variable.set_auto_maskandscale(needed)
        try:
            return read(box)
        finally:
            variable.set_auto_mask(settings[0])
            variable.set_auto_scale(settings[1])

    return replace(array, read=with_settings)


def _stored(variable: Any) -> Tiled:
    chunks, group = variable.chunking(), variable.group()
    named = map(group.variables.get, str(getattr(variable, "coordinates", "")).split())
    others = [coordinate for coordinate in named if coordinate is not None]
    array = Tiled(
        name=f"{group.path}/{variable.name}".lstrip("/"),
        shape=variable.shape,
        dtype=np.result_type(variable.dtype, *_packing_types(variable)),
        axes=tuple(_axis(dimension, others) for dimension in variable.get_dims()),
        chunks=tuple(chunks) if isinstance(chunks, list) else None,
        read=variable.__getitem__,
        by_block=True,
    )
    if _is_unpacked_here(variable):
        return unpacked(replace(array, dtype=variable.dtype), vars(variable))
    return array


def _packing_types(variable: Any) -> list[np.dtype]:
    packing = [getattr(variable, key, None) for key in ("scale_factor", "add_offset")]
    return [np.asarray(number).dtype for number in packing if number is not None]


def _is_unpacked_here(variable: Any) -> bool:
    return bool(_packing_types(variable)) and _has_unpacked_range(variable)


def _has_unpacked_range(variable: Any) -> bool:
    """CF asks for packed limits, and the library would hold the packed integers to these."""
    limits = (getattr(variable, f"valid_{name}", 0) for name in ("range", "min", "max"))
    return variable.dtype.kind in "iu" and any(np.asarray(x).dtype.kind == "f" for x in limits)


def _axis(dimension: Any, others: list[Any]) -> Axis:
    """`others` are the secondary coordinates of the array, along any of its dimensions."""
    axis, own = Axis(dimension.name), dimension.group().variables.get(dimension.name)
    if own is not None and _lies_along(own, dimension):
        axis = axis_from(dimension.name, len(dimension), _entries(own))
        if axis.values and hasattr(own, "units"):
            axis = replace(axis, unit=str(own.units))
    along = [c for c in others if _lies_along(c, dimension) and c.name != dimension.name]
    return replace(axis, coordinates={c.name: coordinate_from(_entries(c)) for c in along} or None)


def _lies_along(variable: Any, dimension: Any) -> bool:
    is_vector = variable.ndim == 1 or (variable.ndim == 2 and variable.dtype == "S1")
    return is_vector and variable.dimensions[0] == dimension.name


def _entries(variable: Any) -> Array:
    entries, units = variable[:], str(getattr(variable, "units", ""))
    if entries.ndim == 2:
        return netCDF4.chartostring(entries)
    if " since " in units and not np.ma.is_masked(entries):
        calendar = getattr(variable, "calendar", "standard")
        with suppress(ValueError):  # a model's calendar, such as one of 360 days, stays numbers
            real = {"only_use_cftime_datetimes": False, "only_use_python_datetimes": True}
            return np.array(netCDF4.num2date(entries, units, calendar, **real), "M8[us]")
    return entries
