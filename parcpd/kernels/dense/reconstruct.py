"""A model's entries on one block, as the product of two Khatri-Rao halves."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.partition import windows
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.workers import in_parts

TILE_ENTRIES = 1 << 15  # a tile stays in the level-2 cache
RIGHT_BYTES, LONGEST_CHUNK = 1 << 19, 512


def best_split(factors: Sequence[Array]) -> int:
    sizes = [len(factor) for factor in factors]
    return optimal_split([*sizes[:-1], sizes[-1] * 2])  # the right half is read the more often


def halves(weights: Array, factors: Sequence[Array], split: int) -> tuple[Array, Array]:
    """Matrices whose product is the model, with its first `split` modes as rows.

    For three modes split after the second, left[(i, j), r] = w[r] A[i, r] B[j, r] and
    right[r, k] = C[k, r].
    """
    return khatri_rao([factors[0] * weights, *factors[1:split]]), khatri_rao(factors[split:]).T


def small_reconstruction(weights: Array, factors: Sequence[Array]) -> Array:
    left, right = halves(weights, factors, best_split(factors))
    return left.dot(right).reshape([len(factor) for factor in factors])


class Matricised:
    """A model viewed as a matrix at the optimal split of a contiguous block like `block`."""

    def __init__(
        self, block: Array, weights: Array, factors: Sequence[Array], least_split: int = 1
    ) -> None:
        self.fortran = not block.flags.c_contiguous
        stored = factors[::-1] if self.fortran else factors
        self.split = max(best_split(stored), least_split)
        self.left, self.right = halves(weights, stored, self.split)
        self.left = np.ascontiguousarray(self.left)
        self.shape = len(self.left), self.right.shape[1]

    def view(self, block: Array) -> Array:
        return (block.T if self.fortran else block).reshape(self.shape)

    def in_parts[T](
        self, work: Callable[[slice, list[Array], list[int]], T], dtype: DTypeLike = np.float64
    ) -> list[T]:
        """Call `work` on ranges of rows, with their halves and a kernel's integers."""
        left, right = self.left.astype(dtype, copy=False), Scratch(dtype).rows(*self.right.shape)
        right[...] = self.right
        chunk = min(max(RIGHT_BYTES // (8 * len(right)) // 32, 1) * 32, LONGEST_CHUNK)

        def run(rows: slice) -> T:
            sizes = [
                rows.stop - rows.start,
                self.shape[1],
                len(right),
                right.strides[0] // right.itemsize,
                chunk,
            ]
            return work(rows, [left[rows], right], sizes)

        return in_parts(run, self.shape[0], math.prod(self.shape))


def reconstruct_into(block: Array, weights: Array, factors: Sequence[Array]) -> None:
    """Overwrite a contiguous block with the model."""
    if block.size == 0:
        return
    model = Matricised(block, weights, factors)
    matrix = model.view(block)
    if worth_compiling(block.size):
        with suppress(CompileError):
            return _compiled_reconstruction(model, matrix)
    if matrix.dtype == np.float64:
        np.matmul(model.left, model.right, out=matrix)
        return
    for rows, columns in windows(matrix.shape):  # NumPy would first make all of it in float64
        matrix[rows, columns] = model.left[rows] @ model.right[:, columns]


def _compiled_reconstruction(model: Matricised, matrix: Array) -> None:
    from parcpd.kernels.dense.model_loops import reconstruction_kernel

    kernel = reconstruction_kernel(cpu.host(), matrix.dtype.name)
    model.in_parts(lambda rows, halves, sizes: kernel(matrix[rows], *halves, *sizes))


@counts_as("contraction")
def residual_squares(block: Array, weights: Array, factors: Sequence[Array], scale: float) -> float:
    """The sum of (scale * (block - model))^2, in float64 and without cancellation."""
    if block.size == 0:
        return 0.0
    model = Matricised(block, weights, factors)
    matrix = model.view(block)
    if worth_compiling(block.size) and 1e-100 < scale < 1e100:  # the kernel squares unscaled
        with suppress(CompileError):
            return _compiled_squares(model, matrix) * scale**2
    total = 0.0
    for tile in windows(matrix.shape, TILE_ENTRIES):
        residual = model.left[tile[0]] @ model.right[:, tile[1]]
        residual -= matrix[tile]
        residual *= scale
        total += float(np.vdot(residual, residual))
    return total


def _compiled_squares(model: Matricised, matrix: Array) -> float:
    from parcpd.kernels.dense.model_loops import residual_kernel

    kernel = residual_kernel(cpu.host(), matrix.dtype.name)

    def run(rows: slice, halves: list[Array], sizes: list[int]) -> float:
        lanes = np.zeros(cpu.LINE_BYTES // 8)
        kernel(matrix[rows], *halves, lanes, *sizes)
        return float(lanes.sum())

    return sum(model.in_parts(run))
