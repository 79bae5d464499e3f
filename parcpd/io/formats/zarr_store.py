"""Zarr folders, versions 2 and 3."""

from __future__ import annotations

import base64
import json
import re
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from parcpd.base.arithmetic import ceil_div
from parcpd.base.errors import InputError
from parcpd.base.partition import regular_spans
from parcpd.base.types import Array, Box
from parcpd.data.tensor import Tensor
from parcpd.io.formats.cf_axes import (
    TENSOR,
    Variable,
    axis_along,
    coordinate_names,
    decoded,
    dimensions_of,
    tensor_attributes,
)
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.stored import PICKLED, Source, Stored, Tiled
from parcpd.model.axis import Axis, axis_from
from parcpd.parallel.shared_file import explaining_disk, write_alone
from parcpd.parallel.tile_exchange import write_tiles

CHUNK_ENTRIES = 1 << 20
AXES = "parcpd_axes"  # as version 0.2 stored them
NAMES = "parcpd_modes"  # which also says that every chunk was written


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
    """A group, as xarray writes one. All processes write at once, and each chunk has one writer."""
    store, dimensions = zarr.storage.LocalStore(path), dimensions_of(tensor.axes, tensor.shape)
    chunks, room = list(tensor.shape), CHUNK_ENTRIES
    for mode in reversed(range(tensor.ndim)):
        chunks[mode] = ceil_div(chunks[mode], ceil_div(chunks[mode], max(1, room)))
        room //= chunks[mode]

    def create() -> None:
        root = zarr.create_group(store)
        root.create_array(
            TENSOR,
            shape=tensor.shape,
            dtype=tensor.dtype,
            chunks=tuple(chunks),
            dimension_names=[dimension.name for dimension in dimensions],
            attributes=tensor_attributes(dimensions) | {NAMES: [a.name for a in tensor.axes]},
        )
        for dimension in dimensions:
            for name, entries, attributes in dimension.variables:
                root.create_array(
                    name,
                    shape=entries.shape,
                    dtype=str if entries.dtype == object else entries.dtype,
                    dimension_names=[dimension.name],
                    attributes=dict(attributes),
                )[:] = entries
        with warnings.catch_warnings(action="ignore"):  # that Zarr 3 does not yet specify it
            zarr.consolidate_metadata(store)  # which xarray looks for

    write_alone(tensor.layout.group, create)
    with tensor.layout.group.sharing_failure():
        array = zarr.open_array(store, path=TENSOR, mode="r+")
        array = array.with_config({"write_empty_chunks": True})  # so that a lost one shows

    def write_chunk(chunk: Box, values: Array) -> None:
        with explaining_disk():
            array[chunk] = values

    write_tiles(tensor.layout, regular_spans(tensor.shape, chunks), write_chunk, tensor.block)


def _stored(name: str, item: Any, found: dict[str, Any]) -> Stored:
    attributes, dimensions = _attributes(item), _dimensions(item)
    if NAMES in attributes and (lost := item.nchunks - item.nchunks_initialized):
        raise InputError(f"it is damaged: {lost} of its {item.nchunks} chunks are gone")

    def beside(title: str | None, mode: int) -> Variable | None:
        other = found.get(f"{name.rpartition('/')[0]}/{title}".lstrip("/"))
        if other is None or other.shape != (item.shape[mode],):
            return None
        if title != dimensions[mode] and _dimensions(other) != [dimensions[mode]]:
            return None
        return decoded(
            Variable(str(title), np.array(other[:].tolist(), _plain(other)), _attributes(other))
        )

    def axis(mode: int) -> Axis:
        title, length = attributes.get(NAMES, dimensions)[mode], item.shape[mode]
        if AXES in attributes:
            return axis_from(title, length, *attributes[AXES][mode])
        others = (beside(other, mode) for other in coordinate_names(attributes))
        return axis_along(title, length, beside(dimensions[mode], mode), list(filter(None, others)))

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


def _plain(item: Any) -> Any:
    """The type of its entries, with text of any kind as objects."""
    return object if item.dtype.kind in "TUSO" else item.dtype


def _dimensions(item: Any) -> list[str | None]:
    names = item.attrs.get("_ARRAY_DIMENSIONS") or getattr(item.metadata, "dimension_names", None)
    return list(names or [None] * item.ndim)


def _attributes(item: Any) -> dict[str, Any]:
    attributes = dict(item.attrs)
    # xarray keeps _FillValue as version 2's fill value, and a float one in base 64 in version 3.
    if "_ARRAY_DIMENSIONS" in attributes and item.metadata.fill_value is not None:
        attributes.setdefault("_FillValue", item.fill_value)
    if isinstance(fill := attributes.get("_FillValue"), str) and item.dtype.kind == "f":
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(fill))
    return attributes
