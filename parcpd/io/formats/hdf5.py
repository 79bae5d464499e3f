"""HDF5, through h5py."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.files import allocate
from parcpd.base.optional import imported
from parcpd.base.types import Array, Box, Shape
from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import mapped
from parcpd.io.formats.cf_axes import (
    Variable,
    axis_along,
    coordinate_names,
    decoded,
    dimensions_of,
    tensor_attributes,
)
from parcpd.io.formats.cf_packing import unpacked
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model.axis import Axis, axis_from, texts
from parcpd.parallel.shared_file import write_alone, write_blocks

STRUCTURE_BYTES = 1 << 16  # more than the headers and indexes of a file with one array
HEADER_BYTES = 1 << 11
NO_VALUES = "This is a netCDF dimension but not a netCDF variable."


def arrays(source: Source) -> list[Stored]:
    file = source.closing.enter_context(h5py.File(source.path, "r"))
    found: list[Stored] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim >= 2:
            is_octave = "OCTAVE_NEW_FORMAT" in item.parent.attrs
            found.append(transposed(stored(item)) if is_octave else open_array(item, stored))
            found[-1].name = name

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


def open_array(dataset: h5py.Dataset, reader: Callable[[Any], Tiled] | None = None) -> Tiled:
    """With no `reader` it goes through h5py, which alone knows what a caller has yet to flush."""
    plain = Tiled(shape=dataset.shape, dtype=dataset.dtype, read=dataset.__getitem__)
    axes = tuple(_axis(dataset, mode) for mode in range(dataset.ndim))
    return unpacked(replace(reader(dataset) if reader else plain, axes=axes), dataset.attrs)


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
        _require_filters(dataset)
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


def _require_filters(dataset: h5py.Dataset) -> None:
    """Importing hdf5plugin adds those that HDF5 lacks, such as Blosc and Zstandard."""
    settings = dataset.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            imported("hdf5plugin", "data that are compressed in this way")


def transposed(array: Tiled) -> Tiled:
    """MATLAB and Octave store an array with its modes reversed."""
    return replace(
        array,
        shape=array.shape[::-1],
        fortran=True,
        chunks=array.chunks and array.chunks[::-1],
        read=lambda box: array.read(box[::-1]).T,
    )


def _holds(path: Path, name: str) -> bool:
    if not path.exists():
        return False
    with h5py.File(path, "r") as file:
        return name in file


def write(path: Path, tensor: Tensor) -> None:
    def prepare() -> int:
        with new_file(path, tensor) as file:
            dataset = reserve(file, tensor.shape, tensor.dtype)
            _describe(dataset, tensor)
            return dataset.id.get_offset()

    write_blocks(path, write_alone(tensor.layout.group, prepare), tensor.layout, tensor.block)


def _describe(dataset: h5py.Dataset, tensor: Tensor) -> None:
    """In the layout of NetCDF 4, which xarray opens."""
    dimensions = dimensions_of(tensor.axes, tensor.shape)
    dataset.attrs.update(tensor_attributes(dimensions))
    for mode, (name, length, variables) in enumerate(dimensions):
        dataset.dims[mode].label = tensor.axes[mode].name or ""
        written = {variable.name: _written(dataset.file, variable) for variable in variables}
        if name in written:
            (scale := written.pop(name)).make_scale(name)
        else:
            scale = dataset.file.create_dataset(name, (length,), "f4")
            scale.make_scale(f"{NO_VALUES}{length:10}")
        for dimension in dataset.dims[mode], *(other.dims[0] for other in written.values()):
            dimension.attach_scale(scale)


def _written(file: h5py.File, variable: Variable) -> h5py.Dataset:
    dtype = h5py.string_dtype() if variable.entries.dtype == object else None
    dataset = file.create_dataset(variable.name, data=variable.entries, dtype=dtype)
    dataset.attrs.update(variable.attributes)
    return dataset


def new_file(path: Path, tensor: Tensor, **options: Any) -> h5py.File:
    """Open `path` for writing, if there is room: HDF5 cannot close a file after a failed write."""
    variables = [v for d in dimensions_of(tensor.axes, tensor.shape) for v in d.variables]
    # Text is kept in a heap, at up to 48 bytes a string beside its characters.
    labels = sum(
        48 + len(t.encode()) for v in variables if v.entries.dtype == object for t in v.entries
    )
    values = sum(variable.entries.nbytes + HEADER_BYTES for variable in variables)
    allocate(path, tensor.size * tensor.dtype.itemsize + labels + values + STRUCTURE_BYTES)
    return h5py.File(path, "w", **options)


def reserve(file: h5py.File, shape: Shape, dtype: np.dtype) -> h5py.Dataset:
    """A contiguous X with its place in the file, for MPI-IO to fill: no parallel HDF5 needed."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return file.create_dataset("X", shape, dtype, dcpl=settings, fill_time="never")


def _axis(dataset: h5py.Dataset, mode: int) -> Axis:
    dimension, length = dataset.dims[mode], dataset.shape[mode]
    scales = [s for s in dimension.values() if s.shape == (length,)]
    named = filter(None, map(dataset.parent.get, coordinate_names(dataset.attrs)))
    others = [c for c in named if c.ndim == 1 and any(s in scales for s in c.dims[0].values())]
    valued = [
        s for s in scales if not np.bytes_(s.attrs.get("NAME", "")).startswith(NO_VALUES.encode())
    ]
    variables = list(map(_variable, valued))
    own = variables[0] if variables else None
    axis = axis_along(dimension.label or None, length, own, list(map(_variable, others)))
    extra = axis_from(None, length, *(variable.entries for variable in variables[1:]))
    return replace(axis, values=extra.values or axis.values, labels=extra.labels or axis.labels)


def _variable(dataset: h5py.Dataset) -> Variable:
    entries = dataset[()]
    if entries.dtype == object:
        entries = np.array(texts(entries), object)
    return decoded(Variable(dataset.name.rpartition("/")[2], entries, dataset.attrs))
