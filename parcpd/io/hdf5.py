"""HDF5, through h5py."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parcpd.errors import InputError
from parcpd.io.binary import mapped
from parcpd.io.packing import unpacked
from parcpd.io.selection import axis_from
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model import Array, Axis
from parcpd.parallel.shared_file import write_blocks
from parcpd.partition import Box, Shape
from parcpd.tensor.dense import Tensor


def arrays(source: Source) -> list[Stored]:
    file = source.closing.enter_context(h5py.File(source.path, "r"))
    found: list[Stored] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim >= 2:
            axes = tuple(map(_axis, item.dims, item.shape))
            found.append(unpacked(replace(stored(item), name=name, axes=axes), item.attrs))

    def follow(name: str, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink):
            if (item := file.get(name)) is None:
                raise InputError(f"{name} is {link.path} in {link.filename}, which does not exist")
            visit(name, item)
            if isinstance(item, h5py.Group):
                item.visititems(lambda inner, member: visit(f"{name}/{inner}", member))

    file.visititems(visit)  # each array once, and only those in this file
    if source.variable is not None:
        if (name := str(source.variable).lstrip("/")) not in (array.name for array in found):
            visit(name, file.get(name))
    elif not any(len(array.shape) > 2 for array in found):
        links = dict[str, Any]()
        file.visititems_links(links.__setitem__)  # its callback must not raise
        for name, link in links.items():
            follow(name, link)
    return found


def is_netcdf(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        return "_NCProperties" in file.attrs


def stored(dataset: h5py.Dataset) -> Tiled:
    path, shape, dtype = Path(dataset.file.filename), dataset.shape, dataset.dtype
    if dtype.names in (("real", "imag"), ("r", "i")):
        dtype = np.dtype(complex)
    # With a user block, a dataset that has no storage yet still reports an offset.
    plain = dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    if plain and dataset.id.get_storage_size() and not dataset.external and dataset.chunks is None:
        offset = dataset.id.get_offset()
        if offset is not None:
            return mapped(path, offset, shape, dtype, False)
    parts = (
        {(p.file_name, p.dset_name) for p in dataset.virtual_sources()}
        if dataset.is_virtual
        else set()
    )
    files = {path.parent / name for name, _ in parts}

    @cache
    def check_parts() -> None:
        for file_name, name in parts:  # HDF5 would hand over fill values in place of a lost one
            places = [path] if file_name == "." else [path.parent / file_name, Path(file_name)]
            if not any(_holds(place, name) for place in places):
                raise InputError(
                    f"part of {dataset.name} is {name} in {file_name}, which does not exist"
                )

    def read(box: Box) -> Array:
        check_parts()
        return dataset[box]

    return Tiled(
        shape=shape,
        dtype=dtype,
        chunks=dataset.chunks,
        read=read,
        by_block=True,
        files=(path, *files),
    )


def _holds(path: Path, name: str) -> bool:
    if not path.exists():
        return False
    with h5py.File(path, "r") as file:
        return name in file


def write(path: Path, tensor: Tensor) -> None:
    def prepare() -> int:
        with h5py.File(path, "w") as file:
            dataset = reserve(file, tensor.shape, tensor.dtype)
            for mode, axis in enumerate(tensor.axes):
                if axis.name:
                    dataset.dims[mode].label = axis.name
                for kind, entries in ("values", axis.values), ("labels", axis.labels):
                    if entries:
                        scale = file.create_dataset(f"axes/{kind}_{mode}", data=entries)
                        scale.make_scale(kind)
                        dataset.dims[mode].attach_scale(scale)
            return dataset.id.get_offset()

    write_blocks(path, tensor.layout.group.from_root(prepare), tensor.layout, tensor.block)


def reserve(file: h5py.File, shape: Shape, dtype: np.dtype) -> h5py.Dataset:
    """A contiguous X with its place in the file, for MPI-IO to fill: no parallel HDF5 needed."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return file.create_dataset("X", shape, dtype, dcpl=settings, fill_time="never")


def _axis(dimension: Any, length: int) -> Axis:
    scales = [scale[()] for scale in dimension.values() if scale.shape == (length,)]
    return axis_from(dimension.label, length, *scales)
