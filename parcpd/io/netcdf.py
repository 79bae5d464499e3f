"""NetCDF, classic and 4, through netCDF4, which applies fill values and scaling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from parcpd.errors import InputError
from parcpd.io.selection import axis_from
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model import Axis

TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def arrays(source: Source) -> list[Stored]:
    size, needed = source.path.stat().st_size, _classic_size(source.path)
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
            yield Tiled(
                name=f"{group.path}/{name}".lstrip("/"),
                shape=variable.shape,
                dtype=np.result_type(variable.dtype, *types),
                axes=tuple(map(_axis, variable.get_dims())),
                chunks=tuple(chunks) if isinstance(chunks, list) else None,
                read=variable.__getitem__,
                by_block=True,
            )
    for child in group.groups.values():
        yield from _variables(child)


def _axis(dimension: Any) -> Axis:
    variable = dimension.group().variables.get(dimension.name)
    if variable is None or variable.dimensions[:1] != (dimension.name,):
        return Axis(dimension.name)
    scale = variable[:]
    if scale.ndim == 2 and scale.dtype == "S1":
        scale = netCDF4.chartostring(scale)
    return axis_from(dimension.name, len(dimension), scale)


def _classic_size(path: Path) -> int:
    """Where the header says that the data ends, which the library does not tell. 0 for NetCDF-4."""
    with open(path, "rb") as file:
        magic = file.read(4)
        if magic[:3] != b"CDF":
            return 0
        width = 8 if magic[3] == 5 else 4

        def number(size: int = width) -> int:
            if len(data := file.read(size)) < size:
                raise InputError("it is truncated within its header")
            return int.from_bytes(data)

        def skip(size: int) -> None:
            file.seek(size + -size % 4, 1)

        def named_items() -> Iterator[None]:
            number(4)  # the list's tag
            for _ in range(number()):
                skip(number())
                yield

        def skip_attributes() -> None:
            for _ in named_items():
                skip(TYPE_BYTES[number(4)] * number())

        records, lengths = number(), [number() for _ in named_items()]
        skip_attributes()
        ends, recorded = [0], []
        for _ in named_items():
            shape = [lengths[number()] for _ in range(number())]
            skip_attributes()
            size = TYPE_BYTES[number(4)] * math.prod(filter(None, shape))
            number()  # the size again, which overflows
            start = number(4 if magic[3] == 1 else 8)
            if 0 in shape:  # along the unlimited dimension
                recorded.append((start, size))
            else:
                ends.append(start + size)
    stride = sum(size + -size % 4 * (len(recorded) > 1) for _, size in recorded)
    return max(ends + [at + (records - 1) * stride + size for at, size in recorded if records])
