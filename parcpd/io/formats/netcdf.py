"""NetCDF, classic and 4, through netCDF4, which applies fill values and scaling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array, Box
from parcpd.data.tensor import Tensor
from parcpd.io.formats.cf_axes import Variable, axis_along, coordinate_names
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.formats.netcdf_header import classic_size
from parcpd.io.registry import module_of
from parcpd.io.stored import Source, Stored, Tiled, shortest_read
from parcpd.model.axis import Axis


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
    named = map(group.variables.get, coordinate_names(vars(variable)))
    others = [coordinate for coordinate in named if coordinate is not None]
    array = Tiled(
        name=f"{group.path}/{variable.name}".lstrip("/"),
        shape=variable.shape,
        dtype=np.result_type(variable.dtype, *_packing_types(variable)),
        axes=tuple(_axis(dimension, others) for dimension in variable.get_dims()),
        chunks=tuple(chunks)
        if isinstance(chunks, list)
        else shortest_read(variable.shape, np.dtype(variable.dtype).itemsize),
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
    name, own = dimension.name, dimension.group().variables.get(dimension.name)
    along = [_variable(c) for c in others if _lies_along(c, dimension) and c.name != name]
    has_own = own is not None and _lies_along(own, dimension)
    return axis_along(name, len(dimension), _variable(own) if has_own else None, along)


def _lies_along(variable: Any, dimension: Any) -> bool:
    is_vector = variable.ndim == 1 or (variable.ndim == 2 and variable.dtype == "S1")
    return is_vector and variable.dimensions[0] == dimension.name


def _variable(variable: Any) -> Variable:
    entries = variable[:]
    entries = netCDF4.chartostring(entries) if entries.ndim == 2 else entries
    return Variable(variable.name, entries, vars(variable))


def write(path: Path, tensor: Tensor) -> None:
    """NetCDF 4 is HDF5 with dimension scales, and so every process can write its block."""
    module_of("hdf5").write(path, tensor)
