"""Tensors from arrays and functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.checks import whole_numbers
from parcpd.base.devices import on_gpu, to_host
from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape, largest_block, windows
from parcpd.base.text import shape_text, size_text
from parcpd.base.types import Array, Box, Shape
from parcpd.data.tensor import Tensor
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.dense.passes import low_rank_bytes
from parcpd.kernels.gpu import cuda
from parcpd.model.axis import Axis
from parcpd.model.cp_model import SWAPPED
from parcpd.parallel.gpus import check_device, claim_gpu, require_gpu_memory
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE, Group, group_of
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory

MAX_ORDER = 32


def scatter(
    group: Group, array: Any, root: int, grid: Any, dtype: DTypeLike | None, device: str
) -> Tensor:
    array = to_host(array) if group.index == root else np.empty(0)
    shape, stored, fortran = group.broadcast((array.shape, array.dtype, array.flags.fnc), root)
    dtype = working_dtype(stored, dtype)
    layout = lay_out(group, shape, grid, dtype, fortran, device)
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
    return Tensor(layout, moved(block, device))


def from_function(
    shape: Any,
    block: Callable[[Box], Any],
    *,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """A distributed tensor of which each process computes or reads its own part.

    Parameters
    ----------
    shape : sequence of int
        Each mode's length.
    block : function
        `block(slices)` returns `X[slices]`. It is called once on each process that has a part. A
        contiguous result of the right type is kept without a copy, so do not change it afterwards.
        It may be a CuPy array.
    comm : mpi4py.MPI.Intracomm, optional
        The processes that hold it. By default, all of them.
    grid : sequence of int, optional
        The number of processes along each mode. By default it is chosen from the shape.
    dtype : "float64" or "float32", optional
        By default float32 stays, and all else becomes float64.
    device : "cpu" or "gpu"
        Where each process keeps its block, and so where fits of the tensor run.

    Examples
    --------
    >>> table = np.arange(12.0).reshape(3, 4)
    >>> parcpd.from_function(table.shape, lambda slices: table[slices]).shape
    (3, 4)
    """
    group = group_of(comm)
    with collective(group, shape=shape, block=block, grid=grid, dtype=dtype, device=device):
        smallest = working_dtype(np.dtype(np.float32), dtype)
        layout = lay_out(group, shape, grid, smallest, device=device)
    # The caller's function runs outside the guard, with the caller's own BLAS threads.
    part = np.empty(layout.block_shape, np.float32)
    with group.sharing_failure():
        if not callable(block):
            raise InputError(f"block must be a function of slices; got {block!r:.60}")
        if part.size:
            part = block(layout.box)
            part = part if on_gpu(part) else as_array(part)
        if part.shape != layout.block_shape:
            raise InputError(
                f"block() must return shape {layout.block_shape} for {layout.box}, not {part.shape}"
            )
        own_dtype = working_dtype(part.dtype, dtype)
    common = np.result_type(*set(group.all_gather(own_dtype)))
    with group.sharing_failure():
        part = moved(_contiguous(part, common), device)
    return Tensor(layout, part)


def as_tensor(array: Array, axes: Sequence[Axis] = ()) -> Tensor:
    """An array as a tensor of the calling process alone."""
    dtype = working_dtype(array.dtype)
    if on_gpu(array):
        return Tensor(Grid(ALONE, checked_shape(array.shape)), _contiguous(array, dtype), axes)
    return Tensor(lay_out(ALONE, array.shape, None, dtype), _contiguous(array, dtype), axes)


def lay_out(
    group: Group,
    shape: Any,
    grid: Any,
    dtype: np.dtype,
    fortran: bool = False,
    device: str = "cpu",
    from_host: bool = True,
) -> Grid:
    """Collective: check a shape and that its blocks fit in memory, and place it on a grid.

    `from_host` says that a block for a GPU is first made in the host's memory.
    """
    check_device(device)
    shape = checked_shape(shape)
    layout = Grid(group, shape, grid, fortran)
    what = f"a {shape_text(shape)} {dtype} tensor ({size_text(math.prod(shape) * dtype.itemsize)})"
    size = math.prod(largest_block(shape, layout.dims)) * dtype.itemsize

    def with_a_fit(processes: int) -> float:
        return low_rank_bytes(math.prod(shape) * dtype.itemsize / processes)

    if device == "gpu":
        claim_gpu(group)
        require_gpu_memory(group, size, what)
    if device == "cpu" or from_host:
        require_memory(group, size + INTERPRETER_BYTES, what, with_a_fit)
    return layout


def empty_block(layout: Grid, dtype: np.dtype, device: str) -> Array:
    make = cuda.cupy().empty if device == "gpu" else aligned_empty
    return make(layout.block_shape, dtype)


def moved(block: Array, device: str) -> Array:
    """A contiguous block on that device."""
    if device == "cpu":
        return to_host(block)
    return block if on_gpu(block) else cuda.uploaded(block)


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
    if any(hasattr(values, name) for name in ("factors", "factor_matrices", "rel_error")):
        raise InputError(f"expected a tensor, not a model; {SWAPPED}")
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
    if on_gpu(array):
        array = array.astype(dtype, copy=False)
        return array if array.flags.forc else array.copy()
    array = converted(array, dtype)
    return array if array.flags.forc and array.flags.aligned else array.copy()
