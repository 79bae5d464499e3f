"""Zarr folders, versions 2 and 3."""

from __future__ import annotations

import base64
import json
import re
import struct
from pathlib import Path
from typing import Any

import zarr

from parcpd.base.errors import InputError
from parcpd.base.partition import largest_block, shifted, tiles
from parcpd.data.tensor import Tensor
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.stored import PICKLED, Source, Stored, Tiled
from parcpd.model.axis import Axis, axis_from
from parcpd.parallel.shared_file import write_alone

CHUNK_ENTRIES = 1 << 20
AXES = "parcpd_axes"


def arrays(source: Source) -> list[Stored]:
    root = zarr.open(zarr.storage.LocalStore(source.path, read_only=True), mode="r")
    members = dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else {"": root}
    found = {name: item for name, item in members.items() if isinstance(item, zarr.Array)}
    for item in found.values():
        metadata = item.metadata.to_dict()
        codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
        if re.search("pickle", json.dumps(codecs, default=str), re.IGNORECASE):
            raise InputError(PICKLED)
    return [_stored(name, item, found) for name, item in sorted(found.items()) if item.ndim >= 2]


def open_array(item: Any) -> Stored:
    return _stored("", item, {})


def write(path: Path, tensor: Tensor) -> None:
    """The processes write in turn, since neighbours may share a chunk."""
    group = tensor.layout.group
    store = zarr.storage.LocalStore(path)
    chunks = list(largest_block(tensor.shape, tensor.grid))
    room = CHUNK_ENTRIES
    for mode in reversed(range(tensor.ndim)):
        chunks[mode] = max(1, min(chunks[mode], room))
        room //= chunks[mode]

    def create() -> None:
        zarr.create_array(
            store,
            shape=tensor.shape,
            dtype=tensor.dtype,
            chunks=tuple(chunks),
            fill_value=float("nan"),  # a lost chunk then reads as missing
            dimension_names=[axis.name for axis in tensor.axes],
            attributes={AXES: [[axis.values or [], axis.labels or []] for axis in tensor.axes]},
        )

    def fill() -> None:
        array = zarr.open_array(store, mode="r+")
        for tile in tiles(tensor.slices, chunks):
            array[tile] = tensor.block[shifted(tile, tensor.slices, -1)]

    write_alone(group, create)
    for process in range(group.size):
        write_alone(group, fill, process)


def _stored(name: str, item: Any, found: dict[str, Any]) -> Stored:
    attributes = _attributes(item)
    names = attributes.get("_ARRAY_DIMENSIONS") or getattr(item.metadata, "dimension_names", None)

    def axis(mode: int) -> Axis:
        title = names[mode] if names else None
        scales = attributes[AXES][mode] if AXES in attributes else []
        coordinate = found.get(f"{name.rpartition('/')[0]}/{title}".lstrip("/"))
        if coordinate is not None and coordinate.shape == (item.shape[mode],):
            plain = Tiled(
                shape=coordinate.shape, dtype=coordinate.dtype, read=coordinate.__getitem__
            )
            scales = [unpacked(plain, _attributes(coordinate)).read((slice(None),)).tolist()]
        return axis_from(title, item.shape[mode], *scales)

    array = Tiled(
        name=name,
        shape=item.shape,
        dtype=item.dtype,
        axes=tuple(map(axis, range(item.ndim))),
        chunks=item.chunks,
        read=item.__getitem__,
        by_block=True,
    )
    return unpacked(array, attributes)


def _attributes(item: Any) -> dict[str, Any]:
    attributes = dict(item.attrs)
    # xarray keeps _FillValue as version 2's fill value, and a float one in base 64 in version 3.
    if "_ARRAY_DIMENSIONS" in attributes and item.metadata.fill_value is not None:
        attributes.setdefault("_FillValue", item.fill_value)
    if isinstance(fill := attributes.get("_FillValue"), str) and item.dtype.kind == "f":
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(fill))
    return attributes
