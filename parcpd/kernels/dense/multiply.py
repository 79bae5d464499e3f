"""A block times a matrix in each of several modes."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from parcpd.base.devices import namespace, on_gpu, piece_size
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense.contract import contract_middle, contract_outer
from parcpd.kernels.dense.passes import worth_compiling

SLAB_BYTES = 1 << 23  # of the first product, where others follow it


@counts_as("contraction")
def multiply_modes(block: Array, matrices: dict[int, Array], job_entries: int = 0) -> Array:
    """Replace each mode k of `matrices` by the columns of matrices[k].

    The result is contiguous in some order of its axes. A block that is not is copied in slabs.
    If the block is one tile of many, `job_entries` is their size together.
    """
    compiled = not on_gpu(block) and worth_compiling(job_entries or block.size)
    return _multiply_modes(block, matrices, compiled)


def _multiply_modes(block: Array, matrices: dict[int, Array], compiled: bool) -> Array:
    shape = [matrices[k].shape[1] if k in matrices else n for k, n in enumerate(block.shape)]
    if block.size == 0:
        return namespace(block).zeros(shape, block.dtype)
    slab_bytes = piece_size(block, SLAB_BYTES)
    cut = _slab_axis(block, matrices, math.prod(shape) * block.itemsize)
    growth = {k: shape[k] / block.shape[k] for k in matrices}
    modes = sorted(matrices, key=lambda k: (growth[k] > 1, k == cut, growth[k]))
    first_bytes = block.nbytes * shape[modes[0]] // block.shape[modes[0]] if modes else 0
    if len(modes) < 2 or cut is None or first_bytes < 2 * slab_bytes:
        for mode in modes:
            block, compiled = _multiply(block, mode, matrices[mode], compiled), False
        return block
    out, step = None, max(1, block.shape[cut] * slab_bytes // first_bytes)
    for start in range(0, block.shape[cut], step):
        rows = slice(start, start + step)
        where = (slice(None),) * cut + (rows,)
        own = {k: matrix[rows] if k == cut else matrix for k, matrix in matrices.items()}
        slab = _multiply_modes(block[where], own, compiled)
        if out is None:
            out = np.zeros_like(slab, shape=shape)  # in its order of axes
        out[() if cut in matrices else where] += slab
    assert out is not None
    return out


def _slab_axis(block: Array, multiplied: Container[int], out_bytes: int) -> int | None:
    """The slowest that will do. Slabs along a multiplied one each add to all of the result."""
    axes = [k for k in stored_axes(block) if block.shape[k] > 1][:-1]
    is_small = out_bytes <= 2 * piece_size(block, SLAB_BYTES)
    return next((k for k in axes if k not in multiplied or is_small), None)


def _multiply(block: Array, mode: int, matrix: Array, compiled: bool) -> Array:
    axes = stored_axes(block)
    stored, place, width = block.transpose(axes), axes.index(mode), matrix.shape[1]
    xp = namespace(block)
    x = xp.ascontiguousarray(stored).reshape(math.prod(stored.shape[:place]), len(matrix), -1)
    out = xp.empty((width, len(x), x.shape[2]), block.dtype)
    scratch = Scratch(block.dtype)
    if x.shape[2] == 1:
        contract_outer(x.reshape(1, len(x), -1), [matrix], out[..., 0], compiled, scratch)
    else:
        contract_middle(x, [matrix], out, compiled, scratch)
    axes.remove(mode)
    stored = out.reshape(width, *(block.shape[k] for k in axes))
    return stored.transpose(np.argsort([mode, *axes]).tolist())


def stored_axes(block: Array) -> list[int]:
    """The axes from the slowest in memory to the fastest. Those of length 1 come last."""
    return sorted(range(block.ndim), key=lambda k: -block.strides[k] * (block.shape[k] > 1))
