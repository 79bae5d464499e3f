"""Tensors from arrays and functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.errors import InputError, shape_text, size_text, whole_number, whole_numbers
from parcpd.kernels.buffers import aligned_empty
from parcpd.model import Array
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE, Group, group_of
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory
from parcpd.partition import Box, Shape, box_shape, largest_block, windows
from parcpd.tensor.dense import Tensor

MAX_ORDER = 32
FIT_OVER_BLOCK, FIT_BYTES = 1.15, 250e6  # the bound on a process's memory in a fit of low rank


def distribute(
    array: Any, root: int = 0, *, comm: Any = None, grid: Any = None, dtype: DTypeLike | None = None
) -> Tensor:
    """A distributed copy of the array that process `root` holds. The others may pass None."""
    group = group_of(comm)
    if whole_number("root", root, 0) >= group.size:
        raise InputError(f"root is {root}, but the processes are 0 to {group.size - 1}")
    with group.sharing_failure():
        array = as_array(array) if group.index == root else np.empty(0)
    shape, stored, fortran = group.broadcast((array.shape, array.dtype, np.isfortran(array)), root)
    dtype = working_dtype(stored, dtype)
    layout = lay_out(group, shape, grid, dtype, fortran)
    block = aligned_empty(layout.block_shape, dtype, fortran)
    step = -1 if fortran else 1  # windows follow the element order
    with group.sharing_failure():
        if group.index == root and dtype.itemsize < stored.itemsize:
            for window in windows(shape):
                converted(array[window], dtype)
    for process in range(group.size) if group.index == root else [group.index]:
        box = layout.box_of(process)
        for window in (w[::step] for w in windows(box_shape(box)[::step])):
            if group.index != root:
                group.receive(block[window].T if fortran else block[window], root)
            elif process == root:
                block[window] = converted(array[box][window], dtype)
            else:
                piece = converted(array[box][window], dtype)
                group.send(piece.T if fortran else piece, process)
    return Tensor(layout, block)


def from_function(
    shape: Any,
    block: Callable[[Box], Any],
    *,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A tensor whose part `X[slices]` is `block(slices)`, called once on each process that has one.

    A contiguous result of the right type is kept without a copy, so do not change it afterwards.
    """
    group = group_of(comm)
    layout = lay_out(group, shape, grid, working_dtype(np.dtype(np.float32), dtype))
    part = np.empty(layout.block_shape, np.float32)
    with group.sharing_failure():
        if not callable(block):
            raise InputError(f"block must be a function of slices; got {block!r:.60}")
        if part.size:
            part = as_array(block(layout.box))
        if part.shape != layout.block_shape:
            raise InputError(
                f"block() must return shape {layout.block_shape} for {layout.box}, not {part.shape}"
            )
        own_dtype = working_dtype(part.dtype, dtype)
    common = np.result_type(*set(group.all_gather(own_dtype)))
    with group.sharing_failure():
        part = _contiguous(part, common)
    tensor = Tensor(layout, part)
    tensor.owns_block = part.flags.owndata and part.flags.writeable
    return tensor


def as_tensor(tensor: Any) -> Tensor:
    """A tensor as it is, or an array as a tensor of the calling process alone."""
    if isinstance(tensor, Tensor):
        return tensor
    array = as_array(tensor)
    dtype = working_dtype(array.dtype)
    alone = Tensor(lay_out(ALONE, array.shape, None, dtype), _contiguous(array, dtype))
    alone.owns_block = not np.may_share_memory(alone.block, array)
    return alone


def replicated(tensor: Tensor) -> Tensor:
    """Collective: a whole copy for each process alone, in C order whatever the grid was."""
    whole = np.zeros(tensor.shape, tensor.dtype)
    whole[tensor.slices] = tensor.block
    return Tensor(Grid(ALONE, tensor.shape), tensor.layout.group.sum(whole), tensor.axes)


def lay_out(group: Group, shape: Any, grid: Any, dtype: np.dtype, fortran: bool = False) -> Grid:
    """Collective: check a shape and that its blocks fit in memory, and place it on a grid."""
    with group.sharing_failure():
        shape = checked_shape(shape)
        grid = None if grid is None else whole_numbers("grid", grid, 1)
    group.require_same("shape and grid", (shape, grid))
    layout = Grid(group, shape, grid, fortran)
    what = f"a {shape_text(shape)} {dtype} tensor ({size_text(math.prod(shape) * dtype.itemsize)})"
    size = math.prod(largest_block(shape, layout.dims)) * dtype.itemsize + INTERPRETER_BYTES

    def with_a_fit(processes: int) -> float:
        return FIT_OVER_BLOCK * math.prod(shape) * dtype.itemsize / processes + FIT_BYTES

    require_memory(group, size, what, with_a_fit)
    return layout


def checked_shape(shape: Any) -> Shape:
    shape = whole_numbers("shape", shape, 0)
    if not 2 <= len(shape) <= MAX_ORDER:
        raise InputError(f"a tensor needs 2 to {MAX_ORDER} modes, but the shape is {shape}")
    if 0 in shape:
        raise InputError(f"the tensor is empty: its shape is {shape_text(shape)}")
    return shape


def working_dtype(stored: np.dtype, requested: DTypeLike | None = None) -> np.dtype:
    """float32 stays and other real types become float64, unless one of the two is requested."""
    if stored.kind == "c":
        raise InputError("the tensor is complex; parcpd decomposes real tensors only")
    if stored.kind not in "biuf":
        raise InputError(f"the tensor must hold real numbers, not {stored}")
    if requested is None:
        return np.dtype(np.float32 if stored.str[1:] == "f4" else np.float64)
    for dtype in map(np.dtype, ("float64", "float32")):
        try:
            if dtype == requested:
                return dtype
        except TypeError:
            break
    raise InputError(f"dtype must be float64 or float32; got {requested!r}")


def as_array(values: Any) -> Array:
    if isinstance(values, str) or hasattr(values, "__fspath__"):
        raise InputError(f"expected a tensor, not the name {values}; read it with parcpd.load")
    if values is None:
        raise InputError("expected a tensor or an array, not None")
    try:
        return values if np.ma.isMaskedArray(values) else np.asarray(values)
    except ValueError as error:
        raise InputError(f"the tensor is not an array of numbers: {error}") from error


def converted(values: Array, dtype: np.dtype) -> Array:
    """`values` as `dtype`, with NaN for the masked entries of a masked array."""
    try:
        with np.errstate(over="raise"):
            if np.ma.is_masked(values):
                values = np.where(np.ma.getmask(values), np.float32("nan"), np.ma.getdata(values))
            return np.asarray(values, dtype)
    except FloatingPointError as error:
        raise InputError(f"the tensor has entries too large for {dtype}") from error


def _contiguous(array: Array, dtype: np.dtype) -> Array:
    array = converted(array, dtype)
    return array if array.flags.forc and array.flags.aligned else array.copy()
