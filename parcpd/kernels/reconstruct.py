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

SMALL_ENTRIES = 1 << 21
TILE_ENTRIES, TILE_COLUMNS = 1 << 15, 512  # a tile stays in the level-2 cache
LOW_RANK = 32  # above it, packing the halves for BLAS costs more than leaving that cache


def halves(weights: Array, factors: Sequence[Array]) -> tuple[Array, Array]:
    """The model is left @ right, as a matrix in C order at the optimal split."""
    sizes = [len(factor) for factor in factors]
    split = optimal_split([*sizes[:-1], sizes[-1] * 2])  # the right half is read the more often
    return khatri_rao([factors[0] * weights, *factors[1:split]]), khatri_rao(factors[split:]).T


def small_reconstruction(weights: Array, factors: Sequence[Array]) -> Array:
    return np.dot(*halves(weights, factors)).reshape([len(factor) for factor in factors])


class Matricised:
    """A model viewed as a matrix at the optimal split of a contiguous block like `block`."""

    def __init__(self, block: Array, weights: Array, factors: Sequence[Array]) -> None:
        self.fortran = not block.flags.c_contiguous
        self.left, self.right = halves(weights, factors[::-1] if self.fortran else factors)
        self.left = np.ascontiguousarray(self.left)
        self.shape = len(self.left), self.right.shape[1]

    def view(self, block: Array) -> Array:
        return (block.T if self.fortran else block).reshape(self.shape)

    def entries(self, tile: Box, out: Array | None = None) -> Array:
        return np.matmul(self.left[tile[0]], self.right[:, tile[1]], out=out)

    def each_tile(self, work: Callable[[Box], T]) -> list[T]:
        rows, columns = self.shape
        entries = TILE_ENTRIES * (1 if len(self.right) <= LOW_RANK else 8)
        width = min(columns, max(TILE_COLUMNS, entries // rows))
        boxes = list(tiles((slice(0, rows), slice(0, columns)), (entries // width, width)))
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
    from parcpd.kernels.loops.residual import residual_kernel

    kernel, right = (
        residual_kernel(cpu.host(), matrix.dtype.name),
        Scratch(np.float64).rows(*model.right.shape),
    )
    right[...] = model.right
    chunk = TILE_COLUMNS if len(right) <= 128 else TILE_COLUMNS // 4

    def run(rows: slice) -> float:
        x, lanes = matrix[rows], np.zeros(cpu.LINE_BYTES // 8)
        addresses = (array.ctypes.data for array in (x, model.left[rows], right, lanes))
        kernel(*addresses, *x.shape, len(right), right.strides[0] // 8, chunk)
        return float(lanes.sum())

    return sum(in_parts(run, len(matrix), matrix.size))
