"""A model's entries on one block, as the product of two Khatri-Rao halves."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.buffers import Scratch, addresses
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.partition import windows
from parcpd.stopwatch import counts_as

T = TypeVar("T")

TILE_ENTRIES = 1 << 15  # a tile stays in the level-2 cache
RIGHT_BYTES, LONGEST_CHUNK = 1 << 19, 512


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

    def in_parts(self, work: Callable[[slice, list[int], list[int]], T]) -> list[T]:
        """Call `work` on ranges of rows, with the halves' addresses and a kernel's integers."""
        right = Scratch(np.float64).rows(*self.right.shape)
        right[...] = self.right
        chunk = min(max(RIGHT_BYTES // (8 * len(right)) // 32, 1) * 32, LONGEST_CHUNK)

        def run(rows: slice) -> T:
            sizes = [
                rows.stop - rows.start,
                self.shape[1],
                len(right),
                right.strides[0] // 8,
                chunk,
            ]
            return work(rows, addresses(self.left[rows], right), sizes)

        return in_parts(run, self.shape[0], math.prod(self.shape))


def reconstruct_into(block: Array, weights: Array, factors: Sequence[Array]) -> None:
    """Overwrite a contiguous block with the model."""
    if block.size == 0:
        return
    model = Matricised(block, weights, factors)
    if worth_compiling(block.size):
        from parcpd.kernels.loops.model import reconstruction_kernel

        kernel, x = reconstruction_kernel(cpu.host(), block.dtype.name), model.view(block)
        model.in_parts(lambda rows, halves, sizes: kernel(*addresses(x[rows]), *halves, *sizes))
    else:
        np.matmul(model.left, model.right, out=model.view(block))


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
    matrix, seen = model.view(block), None if observed is None else model.view(observed)
    if worth_compiling(block.size) and 1e-100 < scale < 1e100:  # the kernel squares unscaled
        return _compiled_squares(model, matrix, seen) * scale**2
    total = 0.0
    for tile in windows(matrix.shape, TILE_ENTRIES):
        residual = model.left[tile[0]] @ model.right[:, tile[1]]
        residual -= matrix[tile]
        residual *= scale if seen is None else scale * seen[tile]
        total += float(np.vdot(residual, residual))
    return total


def _compiled_squares(model: Matricised, matrix: Array, seen: Array | None) -> float:
    from parcpd.kernels.loops.model import residual_kernel

    kernel = residual_kernel(cpu.host(), matrix.dtype.name, seen is not None)

    def run(rows: slice, halves: list[int], sizes: list[int]) -> float:
        lanes = np.zeros(cpu.LINE_BYTES // 8)
        x, out, mask = addresses(matrix[rows], lanes, lanes if seen is None else seen[rows])
        kernel(x, *halves, out, mask, *sizes)
        return float(lanes.sum())

    return sum(model.in_parts(run))
