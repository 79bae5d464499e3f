"""Reading a block with a model's values in place of its missing entries."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.devices import piece_size
from parcpd.base.partition import box_shape, shifted, stored_windows, tiles
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.dense.reconstruct import Matricised
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError

TILE_ENTRIES = 1 << 20  # of float64; a tile waits for its pass in the level-3 cache
SHORTEST_RUN = 1024  # of entries that lie together in memory; shorter ones are read slowly

Model = tuple[Array, Sequence[Array]]  # weights, and the block's rows of each factor


def imputation_tiles(
    block: Array, box: Box, contracted: Collection[int], itemsize: int
) -> Iterator[Box]:
    """Cover `box` with tiles for a pass that contracts some modes.

    Each tile packs weights for its contracted entries and adds a result for its kept ones, so the
    two are kept about equally many.
    """
    sides = list(box_shape(box))
    slowest_first = list(range(block.ndim))[:: 1 if block.flags.c_contiguous else -1]
    while math.prod(sides) > piece_size(block, TILE_ENTRIES * 8 // itemsize):
        cut_contracted = math.prod(sides[k] for k in contracted) ** 2 > math.prod(sides)
        runs = {
            k: math.prod(sides[j] for j in slowest_first[i:]) for i, k in enumerate(slowest_first)
        }
        possible = [k for k in slowest_first if sides[k] > 1 and runs[k] >= 2 * SHORTEST_RUN]
        mode = next((k for k in possible if (k in contracted) == cut_contracted), possible[0])
        sides[mode] = ceil_div(sides[mode], 2)
    return (shifted(tile, box) for tile in tiles(shifted(box, box, -1), sides))


class Imputer:
    """`missing_bits` are in the block's element order, lowest first. The block is only read.

    If it `is_rough`, its parts are in float32, which halves their time and that of a pass.
    """

    def __init__(self, block: Array, missing_bits: Array, is_rough: bool = False) -> None:
        self.block, self.missing_bits, self.is_rough = block, missing_bits, is_rough
        self.model: Model | None = None  # None imputes zeros
        self.order: Any = "C" if block.flags.c_contiguous else "F"
        self._scratch = Scratch(np.float32 if is_rough else block.dtype)
        self._last_positions: tuple[Box, Array] = (), np.empty(0, int)

    @counts_as("contraction")
    def part(self, box: Box) -> Array:
        """A contiguous copy of the entries in `box`, in memory that the next call reuses."""
        shape = box_shape(box)
        flat = self._scratch.rows(1, math.prod(shape))[0]
        out = flat.reshape(shape, order=self.order)
        if out.size == 0:
            return out
        if worth_compiling(self.block.size):
            with suppress(CompileError):
                from parcpd.kernels.dense.imputation_loops import imputation_kernel

                zeros = np.zeros(1), [np.zeros((length, 1)) for length in self.block.shape]
                kernel = imputation_kernel(cpu.host(), self.block.dtype.name, self.is_rough)
                self._run(kernel, box, self.model or zeros, flat)
                return out
        out[...], positions = self.block[box], self._positions(box)
        flat[positions] = self._entries(box, self.model)[positions] if self.model else 0
        return out

    @counts_as("contraction")
    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        """The sum of (scale * (block - model))^2 over the observed entries, in float64."""
        if self.block.size == 0:
            return 0.0
        if worth_compiling(self.block.size) and 1e-100 < scale < 1e100:  # it squares unscaled
            with suppress(CompileError):
                from parcpd.kernels.dense.imputation_loops import observed_residual_kernel

                kernel = observed_residual_kernel(cpu.host(), self.block.dtype.name)
                whole = tuple(slice(0, length) for length in self.block.shape)
                return float(self._run(kernel, whole, (weights, factors), None)) * scale**2
        total = 0.0
        for window in stored_windows(self.block, TILE_ENTRIES):
            residual = self._entries(window, (weights, factors))
            residual -= self.block[window].ravel(self.order)
            residual[self._positions(window)] = 0
            residual *= scale
            total += float(residual.dot(residual))
        return total

    def _run(self, kernel: Any, box: Box, model: Model, out: Array | None) -> float:
        """Call a kernel on `box`, to write `out` or else to return a sum."""
        step = 1 if self.order == "C" else -1
        spans, lengths = box[::step], self.block.shape[::step]
        # The columns must lie together in the block, so only their first mode may be cut.
        cut = [k for k, span in enumerate(spans) if span != slice(0, lengths[k])]
        matrix = self._matricised(box, model, max(cut, default=1))
        starts = np.zeros(1, np.int64)
        for k, (span, length) in enumerate(zip(spans, lengths, strict=True)):
            indices = np.arange(span.start, span.stop) if k < matrix.split else [span.start]
            starts = np.add.outer(starts * length, indices).ravel()
        flat = self.block.ravel("K")

        def run(rows: slice, halves: list[Array], sizes: list[int]) -> float:
            lanes = np.zeros(cpu.LINE_BYTES // 8)
            target = lanes if out is None else out.reshape(matrix.shape)[rows]
            kernel(flat, *halves, self.missing_bits, starts[rows], target, *sizes, flat.size)
            return float(lanes.sum())

        return sum(matrix.in_parts(run, kernel.signature.arithmetic))

    def _matricised(self, box: Box, model: Model, least_split: int = 1) -> Matricised:
        rows = [factor[span] for factor, span in zip(model[1], box, strict=True)]
        return Matricised(self.block, model[0], rows, least_split)

    def _entries(self, box: Box, model: Model) -> Array:
        """The model's entries in `box`, flat and in the block's element order."""
        matrix = self._matricised(box, model)
        return matrix.left.dot(matrix.right).reshape(-1)

    def _positions(self, box: Box) -> Array:
        """Where the missing ones are among those. A small block asks for the same box each time."""
        if self._last_positions[0] != box:
            self._last_positions = box, np.flatnonzero(self._missing[box].ravel(self.order))
        return self._last_positions[1]

    @cached_property
    def _missing(self) -> Array:
        flags = np.unpackbits(self.missing_bits, count=self.block.size, bitorder="little")
        return flags.view(bool).reshape(self.block.shape, order=self.order)
