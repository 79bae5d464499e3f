"""Loading a tensor, and a mask that goes with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.errors import InputError, shape_text
from parcpd.files import PathLike
from parcpd.io.contents import arrays_of, choose, reading_source, source_of
from parcpd.io.selection import (
    Selection,
    as_slices,
    cropped_axes,
    everything,
    narrowed,
    shape_of,
    slices_text,
)
from parcpd.io.stored import Header, require_room
from parcpd.kernels.buffers import aligned_empty
from parcpd.parallel.group import Group, group_of
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads
from parcpd.partition import Shape
from parcpd.stopwatch import counts_as
from parcpd.tensor.create import distribute, lay_out, working_dtype
from parcpd.tensor.dense import Tensor


def load(
    path: PathLike,
    variable: str | None = None,
    select: Any = None,
    *,
    format: str | None = None,
    shape: Any = None,
    order: str | None = None,
    index_base: int | None = None,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A distributed tensor from a file. Where the format allows, each process reads its block.

    With no `variable`, it is the file's only array of three or more modes, or its only matrix.
    `select` is a tuple of slices or their text, applied after the file's own selection.
    `format`, `shape`, `order` and `index_base` settle what a file cannot say.
    """
    group = group_of(comm)
    with group.sharing_failure():
        slices = as_slices(select)
    group.require_same("select", slices)
    options = {"format": format, "shape": shape, "order": order, "index_base": index_base}
    options["variable"] = variable
    tensor, header = _read(group, path, options, lambda h: narrowed(h.kept, slices), grid, dtype)
    if slices:
        tensor.read_options["select"] = slices_text(slices)
    tensor.crops = {
        header.shape: narrowed(header.kept, slices),
        shape_of(header.kept): narrowed(everything(shape_of(header.kept)), slices),
    }
    return tensor


def load_like(path: PathLike, tensor: Tensor) -> Tensor:
    """A mask for `tensor`: float32, on its grid, and cropped as it was."""

    def selecting(header: Header) -> Selection:
        return mask_selection(tensor, header.shape)

    mask, _ = _read(tensor.layout.group, path, {}, selecting, tensor.grid, np.float32)
    for mode, (own, data) in enumerate(zip(mask.axes, tensor.axes, strict=False)):
        if own.labels and data.labels and own.labels != data.labels:
            raise InputError(
                f"the mask and the data differ in the labels of mode {mode}, or their order"
            )
    return mask


def mask_selection(tensor: Tensor, shape: Shape) -> Selection:
    """What to keep of a mask of `shape`, for `take`: what `tensor` kept of its file."""
    crops = tensor.crops | {tensor.shape: everything(tensor.shape)}
    if tuple(shape) not in crops:
        shapes = " or ".join(map(shape_text, crops))
        raise InputError(f"the mask has shape {shape_text(shape)}, but the data {shapes}")
    return crops[tuple(shape)]


@counts_as("I/O")
def _read(
    group: Group,
    path: PathLike,
    options: dict[str, Any],
    selecting: Callable[[Header], Selection],
    grid: Any,
    dtype: DTypeLike | None,
) -> tuple[Tensor, Header]:
    with ExitStack() as closing:
        source = replace(group.from_root(lambda: source_of(path, **options)), closing=closing)
        with group.sharing_failure(), reading_source(source):
            stored: Any = choose(arrays_of(source), source.variable) if group.index == 0 else None
        header: Header = group.broadcast(stored and stored.header())
        selection = selecting(header)
        dtype = working_dtype(header.dtype, dtype)
        layout = lay_out(group, shape_of(selection), grid, dtype, header.fortran)
        block_bytes = math.prod(layout.block_shape) * dtype.itemsize
        if header.by_block or group.size == 1:
            require_memory(group, block_bytes + header.spare, f"reading {path}")
            with sized_threads(group), group.sharing_failure(), reading_source(source):
                stored = stored or choose(arrays_of(source), source.variable)
                block = aligned_empty(layout.block_shape, dtype, header.fortran)
                stored.read_into(narrowed(selection, layout.box), block)
            tensor = Tensor(layout, block)
        else:
            whole = None
            with group.sharing_failure(), reading_source(source):
                if stored:
                    blocks = block_bytes * (group.size + group.neighbours.on_node)
                    require_room(header.spare + blocks)
                    whole = aligned_empty(layout.shape, dtype, header.fortran)
                    stored.read_into(selection, whole)
            tensor = distribute(whole, comm=group, grid=grid, dtype=dtype)
    tensor.source, tensor.source_files = str(path), header.files
    tensor.axes = cropped_axes(header.axes, selection) or tensor.axes
    told = options | {"shape": source.shape and list(source.shape)}
    tensor.read_options = {name: value for name, value in told.items() if value is not None}
    return tensor, header
