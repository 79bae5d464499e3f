"""A model's entries on one block, as the product of two Khatri-Rao halves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.partition import Box, tiles
from parcpd.stopwatch import counts_as

T = TypeVar("T")

TILE_ENTRIES, TILE_COLUMNS = 1 << 15, 512  # a tile stays in the level-2 cache


class Matricised:
    """A model viewed as a matrix at the optimal split of a contiguous block like `block`."""

    def __init__(self, block: Array, weights: Array, factors: Sequence[Array]) -> None:
        self.fortran = not block.flags.c_contiguous
        stored = factors[::-1] if self.fortran else factors
        split = optimal_split([len(factor) for factor in stored])
        self.left = np.ascontiguousarray(khatri_rao([stored[0] * weights, *stored[1:split]]))
        right = khatri_rao(stored[split:]).T
        self.right = Scratch(np.float64).rows(*right.shape)
        self.right[...] = right
        self.shape = len(self.left), right.shape[1]

    def view(self, block: Array) -> Array:
        return (block.T if self.fortran else block).reshape(self.shape)

    def entries(self, tile: Box, out: Array | None = None) -> Array:
        return np.matmul(self.left[tile[0]], self.right[:, tile[1]], out=out)

    def each_tile(self, work: Callable[[Box], T]) -> list[T]:
        rows, columns = self.shape
        width = min(columns, max(TILE_COLUMNS, TILE_ENTRIES // rows))
        boxes = list(tiles((slice(0, rows), slice(0, columns)), (TILE_ENTRIES // width, width)))
        parts = in_parts(lambda part: list(map(work, boxes[part])), len(boxes), rows * columns)
        return [value for part in parts for value in part]


def reconstruct_into(block: Array, weights: Array, factors: Sequence[Array]) -> None:
    """Overwrite a contiguous block with the model."""
    if block.size:
        model = Matricised(block, weights, factors)
        matrix = model.view(block)
        model.each_tile(lambda tile: model.entries(tile, out=matrix[tile]))


@counts_as("contraction")
def residual_squares(
    block: Array,
    weights: Array,
    factors: Sequence[Array],
    scale: float,
    observed: Array | None = None,
) -> float:
    """The sum of (scale * (block - model))^2, in float64 and without cancellation."""
    if block.size == 0:
        return 0.0
    model = Matricised(block, weights, factors)
    matrix, squares_in_range = model.view(block), 1e-100 < scale < 1e100
    if squares_in_range and observed is None and worth_compiling(block.size):
        return _compiled_squares(matrix, model) * scale**2

    def squares(tile: Box) -> float:
        residual = model.entries(tile)
        residual -= matrix[tile]
        if observed is not None:
            residual *= model.view(observed)[tile]
        if not squares_in_range:
            residual *= scale
        return float(np.vdot(residual, residual))

    return sum(model.each_tile(squares)) * (scale**2 if squares_in_range else 1)


def _compiled_squares(matrix: Array, model: Matricised) -> float:
    from parcpd.kernels.tiles import residual_kernel  # imports LLVM

    kernel, right = residual_kernel(cpu.host(), matrix.dtype.name), model.right
    chunk = TILE_COLUMNS if len(right) <= 128 else TILE_COLUMNS // 4

    def run(rows: slice) -> float:
        x, lanes = matrix[rows], np.zeros(cpu.LINE_BYTES // 8)
        addresses = (array.ctypes.data for array in (x, model.left[rows], right, lanes))
        kernel(*addresses, *x.shape, len(right), right.strides[0] // 8, chunk)
        return float(lanes.sum())

    return sum(in_parts(run, len(matrix), matrix.size))
