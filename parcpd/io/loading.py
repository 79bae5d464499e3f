"""Loading a tensor, and a mask that goes with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import require_cpu
from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, explained
from parcpd.base.partition import largest_block
from parcpd.base.progress import current_progress
from parcpd.base.stopwatch import counts_as
from parcpd.base.text import shape_text, size_text
from parcpd.base.types import Array, Shape
from parcpd.data.create import checked_shape, lay_out, working_dtype
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.sparse_tensor import sparse_copy, stored_as
from parcpd.data.tensor import Tensor
from parcpd.io.bands import Band, checked_bands
from parcpd.io.block_reader import BlockReader
from parcpd.io.contents import arrays_of, choose, name_of, reading_source, source_of
from parcpd.io.registry import FORMATS
from parcpd.io.selection import (
    Selection,
    as_slices,
    by_position,
    cropped_axes,
    everything,
    narrowed,
    shape_of,
    slices_text,
)
from parcpd.io.stored import Header, Source
from parcpd.kernels.dense.passes import low_rank_bytes
from parcpd.model.axis import Axis
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group, group_of
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import has_memory

WORTH_STREAMING = 64e6  # bytes; the tiles of a smaller block would take as much
MOST_STREAMED = 10e12  # by one process; a single pass then takes hours


def load(
    path: PathLike | Sequence[PathLike],
    variable: str | None = None,
    select: Any = None,
    *,
    exclude: Any = None,
    bands: Any = None,
    concat: int | str | None = None,
    sheet: str | None = None,
    format: str | None = None,
    shape: Any = None,
    order: str | None = None,
    index_base: int | None = None,
    modes: Any = None,
    count: bool = False,
    missing_values: Any = None,
    unlisted: str | None = None,
    storage: str | None = None,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """Read a distributed tensor from a file. Collective.

    Where the format allows, each process reads only its own block.

    Parameters
    ----------
    path : str, os.PathLike or list
        A file or a Zarr store. A folder, a pattern such as "run*.nc" or a list of files makes one
        tensor, with an index of a new first mode for each file.
    variable : str, optional
        The array to read, or a table's column of values. By default it is the file's only array of
        three or more modes, or else its only matrix.
    select : tuple of slice, or str, optional
        The part to keep, such as "0:10,:,5:". An end may be a label or a date, as in
        "2024-01:2024-06", and is then included. It applies after the file's own selection.
    exclude : list or dict, optional
        Slices to leave out, by name, as for `Tensor.without`.
    bands : list of tuple, optional
        Entries to take as missing, such as scatter. Each is `(mode, other, width, factor=1)`: where
        the value of `mode` is within `width` of `factor` times that of `other`.
    concat : int or str, optional
        The mode along which several files are joined, in place of a new one.
    sheet : str, optional
        A workbook's sheet. By default it is the only one that is not empty.
    format : str, optional
        A name from the table in docs/formats.md. By default the content decides.
    shape : sequence of int, optional
        Each mode's length, for a raw file, FROSTT text or a long table.
    order : {"F", "C"}, optional
        A raw file's element order. In the default, "F", the first index runs fastest.
    index_base : {0, 1}, optional
        A sparse text file's first index. By default the indices decide.
    modes : list of str, optional
        A table's columns of labels, in the order of the modes. For a folder of matrices, the
        names to give its three modes.
    count : bool
        Whether to count a table's rows, as in a log of events, in place of reading values.
    missing_values : list of str, optional
        Further text that marks a table's value as missing, such as "<LOD".
    unlisted : {"zero", "missing"}, optional
        What the entries are that sparse text or a table does not list.
    storage : {"dense", "sparse", "streamed"}, optional
        By default a large tensor with few entries listed is sparse, and one that does not fit in
        memory is streamed from its file. The model is the same.
    comm : mpi4py.MPI.Intracomm, optional
        The processes that share the tensor. By default all do.
    grid : sequence of int, optional
        The number of processes along each mode. By default it is chosen from the shape.
    dtype : {"float64", "float32"}, optional
        By default float32 stays, and all else becomes float64.
    device : {"cpu", "gpu"}
        Where each process keeps its block, and so where fits of the tensor run.

    Returns
    -------
    Tensor
        With NaN for missing entries, and the axes that the file describes.

    Examples
    --------
    >>> np.save("x.npy", np.ones((6, 5, 4)))
    >>> parcpd.load("x.npy", select="0:2,:,1:").shape
    (2, 5, 3)
    """
    group = group_of(comm)
    options = {"format": format, "shape": shape, "order": order, "index_base": index_base}
    options |= {"variable": variable, "unlisted": unlisted, "storage": storage}
    options |= {"modes": modes, "count": count or None, "missing_values": missing_values}
    options |= {"concat": concat, "sheet": sheet}
    with collective(
        group,
        path=path,
        select=select,
        exclude=exclude,
        bands=bands,
        grid=grid,
        dtype=dtype,
        device=device,
        **options,
    ):
        slices = as_slices(select)

        def positions(header: Header) -> tuple[slice, ...]:
            return by_position(slices, header.kept, header.axes)

        tensor, header = _read(
            group,
            path,
            options,
            lambda h: narrowed(h.kept, positions(h)),
            grid,
            dtype,
            device,
            bands,
        )
    if slices:
        tensor.read_options["select"] = slices_text(positions(header))
    tensor.crops = {
        header.shape: narrowed(header.kept, positions(header)),
        shape_of(header.kept): narrowed(everything(shape_of(header.kept)), positions(header)),
    }
    return tensor if exclude is None else tensor.without(exclude)


def load_like(
    path: PathLike, tensor: Tensor, dtype: DTypeLike = np.float32, what: str = "the mask"
) -> Tensor:
    """A mask or weights for `tensor`: on its grid, and cropped as it was."""

    def selecting(header: Header) -> Selection:
        return mask_selection(tensor, header.shape, what)

    group, options = tensor.layout.group, {"storage": "dense"}
    if tensor.storage == "streamed" and group.from_root(lambda: _is_read_by_block(path)):
        options = {"storage": "streamed"}
    return _read(group, path, options, selecting, tensor.grid, dtype)[0]


def _is_read_by_block(path: PathLike) -> bool:
    with (source := source_of(path)).closing, reading_source(source):
        return choose(arrays_of(source), None).by_block


def small_npy(path: PathLike, entries: int) -> Array | None:
    """The array of an .npy file that has fewer entries than that, and any number of modes."""
    with explained("read", path), suppress(ValueError, IsADirectoryError):
        array = np.lib.format.open_memmap(path, "r")
        return np.array(array) if array.size < entries else None
    return None


def mask_selection(tensor: Tensor, shape: Shape, what: str = "the mask") -> Selection:
    """The indices to keep of a mask of `shape`, so that it is cropped as `tensor` was.

    The mask may have the shape of the file's array, of the file's own selection, or of `tensor`.
    """
    crops = tensor.crops | {tensor.shape: everything(tensor.shape)}
    if tuple(shape) not in crops:
        shapes = " or ".join(map(shape_text, crops))
        raise InputError(f"{what} has shape {shape_text(shape)}, but the data {shapes}")
    return crops[tuple(shape)]


@counts_as("I/O")
def _read(
    group: Group,
    path: Any,
    options: dict[str, Any],
    selecting: Callable[[Header], Selection],
    grid: Any,
    dtype: DTypeLike | None,
    device: str = "cpu",
    bands: Any = None,
) -> tuple[Tensor, Header]:
    current_progress().begin(f"reading {name_of(path)}")
    with ExitStack() as closing:
        source = replace(group.from_root(lambda: source_of(path, **options)), closing=closing)
        stored = _stored(group, source)
        header: Header = group.broadcast(stored and stored.header())
        selection = selecting(header)
        dtype = working_dtype(header.dtype, dtype)
        gaps = checked_bands(bands or (), header.axes or [Axis()] * len(header.shape))
        if header.unlisted and source.storage == "streamed":
            raise InputError("a list of entries cannot be streamed; use storage='sparse'")
        if header.unlisted:
            entries = stored.selected(selection) if stored else Entries.none(len(selection))
            if gaps:
                entries = _outside(gaps, entries, header, selection)
            listing = entries, shape_of(selection), header.unlisted
            tensor = stored_as(source.storage, group, *listing, (), grid, dtype, device)
        else:
            reader = BlockReader(source, stored, header, selection, gaps)
            tensor = _dense(group, reader, grid, dtype, device)
            tensor = sparse_copy(tensor) if source.storage == "sparse" else tensor
    tensor.source, tensor.source_files = name_of(path), header.files
    tensor.axes = cropped_axes(header.axes, selection) or tensor.axes
    told = options | {"shape": source.shape and list(source.shape)}
    told |= {"bands": [list(band) for band in gaps] or None}
    told |= {"modes": source.modes, "missing_values": source.missing_values}
    tensor.read_options = {name: value for name, value in told.items() if value is not None}
    return tensor, header


def _stored(group: Group, source: Source) -> Any:
    """Collective: the chosen array on process 0, or on all where each reads a part."""
    if not FORMATS[str(source.format)].in_parts:
        with group.sharing_failure(), reading_source(source):
            return choose(arrays_of(source), source.variable) if group.index == 0 else None
    with group.sharing_failure(), reading_source(source):
        source.path.open("rb").close()  # any other fault is met by all the processes, or shared
    with reading_source(source):
        return arrays_of(replace(source, group=group))[0]


def _dense(group: Group, reader: BlockReader, grid: Any, dtype: np.dtype, device: str) -> Tensor:
    """Collective: in memory if it is wanted there, or if there is room for it and a fit."""
    header, storage = reader.header, reader.source.storage
    layout = Grid(group, checked_shape(shape_of(reader.selection)), grid, header.fortran)
    size = math.prod(largest_block(layout.shape, layout.dims)) * dtype.itemsize
    may_stream = (
        storage is None
        and device == "cpu"
        and header.by_block
        and WORTH_STREAMING < size <= MOST_STREAMED
    )
    if may_stream and not has_memory(group, low_rank_bytes(size)):
        storage, total = "streamed", size_text(math.prod(layout.shape) * dtype.itemsize)
        group.warn(
            [f"the tensor ({total}) does not fit in memory, so it is streamed from its file"]
        )
    if storage == "streamed":
        require_cpu(device, "streaming")
        if size > MOST_STREAMED:
            raise InputError(
                f"a process streams up to {size_text(MOST_STREAMED)}, not {size_text(size)}"
            )
        return reader.streamed(layout, dtype)
    layout = lay_out(group, layout.shape, grid, dtype, header.fortran, device)
    return reader.tensor(layout, dtype, device)


def _outside(bands: list[Band], entries: Entries, header: Header, selection: Selection) -> Entries:
    if header.unlisted != "missing":
        raise InputError("bands cannot be taken from a list whose unlisted entries are zero")
    axes = cropped_axes(header.axes, selection)
    inside = [
        band.holds(axes, entries.indices[band.mode], entries.indices[band.other]) for band in bands
    ]
    return entries.chosen(~np.any(inside, axis=0))
