"""NetCDF, classic and 4, through netCDF4, which applies fill values and scaling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import netCDF4
import numpy as np

from parcpd.errors import InputError
from parcpd.io.netcdf_header import classic_size
from parcpd.io.packing import unpacked
from parcpd.io.selection import axis_from
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model import Axis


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
            packing = [getattr(variable, key, None) for key in ("scale_factor", "add_offset")]
            types = [np.asarray(number).dtype for number in packing if number is not None]
            chunks = variable.chunking()
            array = Tiled(
                name=f"{group.path}/{name}".lstrip("/"),
                shape=variable.shape,
                dtype=np.result_type(variable.dtype, *types),
                axes=tuple(map(_axis, variable.get_dims())),
                chunks=tuple(chunks) if isinstance(chunks, list) else None,
                read=variable.__getitem__,
                by_block=True,
            )
            if types and _has_unpacked_range(variable):
                variable.set_auto_maskandscale(False)
                array = unpacked(replace(array, dtype=variable.dtype), vars(variable))
            yield array
    for child in group.groups.values():
        yield from _variables(child)


def _has_unpacked_range(variable: Any) -> bool:
    """CF asks for packed limits, and the library would hold the packed integers to these."""
    limits = (getattr(variable, f"valid_{name}", 0) for name in ("range", "min", "max"))
    return variable.dtype.kind in "iu" and any(np.asarray(x).dtype.kind == "f" for x in limits)


def _axis(dimension: Any) -> Axis:
    variable = dimension.group().variables.get(dimension.name)
    if variable is None or variable.dimensions[:1] != (dimension.name,):
        return Axis(dimension.name)
    scale = variable[:]
    if scale.ndim == 2 and scale.dtype == "S1":
        scale = netCDF4.chartostring(scale)
    return axis_from(dimension.name, len(dimension), scale)
