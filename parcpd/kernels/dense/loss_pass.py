"""Passes that meet a block with a model under any loss, a tile at a time.

A tile's derivatives are contracted while they are still in the cache, so none is kept.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.partition import box_shape, tiles
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box, Shape
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.dense.reconstruct import Matricised
from parcpd.kernels.dense.tree import DimensionTree
from parcpd.kernels.entry_losses import EntryLoss
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError
from parcpd.kernels.workers import in_parts

TILE_ENTRIES = 1 << 17  # with fewer, Python's time shows; with more, tiles leave the cache
LONGEST_RUN = 1 << 11  # in a tile's fastest modes, so that it has enough rows to multiply
HEAVINESS = 16  # an entry takes about so many times its time in a plain pass

# Gives a box's entries, and fills the buffer with their weights if they have any.
Read = Callable[[Box, Array], tuple[Array, bool]]


class _Workspace:
    """One thread's buffers, for tiles of one shape."""

    def __init__(self, memory: Array, shape: Shape, order: Any) -> None:
        size = math.prod(shape)
        self.weights, *self.slopes = (row[:size].reshape(shape, order=order) for row in memory)
        self.trees = [DimensionTree(tile) for tile in self.slopes]


class LossPass:
    """The entries are multiplied by `scale`, and the model must be on that scale.

    `reader` makes a `Read` for each thread.
    """

    def __init__(
        self, block: Array, reader: Callable[[], Read], loss: EntryLoss, scale: float
    ) -> None:
        self.block, self.reader, self.loss = block, reader, loss
        self.numbers = np.array([scale, loss.threshold * scale], float)
        self.order: Any = "C" if block.flags.c_contiguous else "F"
        step = 1 if self.order == "C" else -1
        whole, sides = tuple(slice(0, n) for n in block.shape[::step]), _sides(block.shape[::step])
        self.tiles = [tile[::step] for tile in tiles(whole, sides)]
        self._tile_entries, self._own = math.prod(sides), threading.local()

    @counts_as("contraction")
    def totals(self, weights: Array, factors: Sequence[Array]) -> Array:
        """The sums of the weighted excess, and of the squared residual."""

        def of_tiles(part: slice) -> Array:
            sums = np.zeros(2)
            for tile in self.tiles[part]:
                sums += self._totals(*self._read(tile, weights, factors))
            return sums

        return sum(self._in_parts(of_tiles), np.zeros(2))

    @counts_as("contraction")
    def mttkrps(
        self, mode: int, weights: Array, factors: Sequence[Array], pairs: Sequence[Array]
    ) -> Array:
        """Side by side, that of the slopes with `factors`, and of the curvatures with `pairs`."""
        rank = len(weights)

        def of_tiles(part: slice) -> Array:
            sums = np.zeros((rank + pairs[0].shape[1], self.block.shape[mode]))
            for tile in self.tiles[part]:
                model, x, entry_weights, work = self._read(tile, weights, factors)
                self._slopes(model, x, entry_weights, work)
                outs = sums[:rank], sums[rank:]
                for out, tree, matrices in zip(outs, work.trees, (factors, pairs), strict=True):
                    tree.path = []
                    rows = [matrix[span] for matrix, span in zip(matrices, tile, strict=True)]
                    out[:, tile[mode]] += tree.leaf(mode, rows)
            return sums

        first, *others = self._in_parts(of_tiles)
        return np.ascontiguousarray(sum(others, first).T)

    def _in_parts(self, work: Callable[[slice], Array]) -> list[Array]:
        # A user's functions need not be safe in threads.
        return in_parts(work, len(self.tiles), self.block.size * HEAVINESS * self.loss.compiled)

    def _read(
        self, tile: Box, weights: Array, factors: Sequence[Array]
    ) -> tuple[Matricised, Array, Array | None, _Workspace]:
        own, shape = self._own, box_shape(tile)
        if not hasattr(own, "read"):
            own.read, own.workspaces = self.reader(), {}
            own.memory = aligned_empty((3, ceil_div(self._tile_entries, 8) * 8), np.float64)
        if shape not in own.workspaces:
            own.workspaces[shape] = _Workspace(own.memory, shape, self.order)
        work = own.workspaces[shape]
        x, is_weighted = own.read(tile, work.weights)
        rows = [factor[span] for factor, span in zip(factors, tile, strict=True)]
        model = Matricised(work.weights, weights, rows)
        x = model.view(np.asarray(x, order=self.order))
        return model, x, model.view(work.weights) if is_weighted else None, work

    def _totals(
        self, model: Matricised, x: Array, weights: Array | None, work: _Workspace
    ) -> Array:
        lanes = np.zeros((2, cpu.LINE_BYTES // 8))
        if self._ran("totals_kernel", model, x, weights, work, lanes):
            return lanes.sum(axis=1)
        x, m, kept = self._observed(model, x, weights)
        excess, residual = self.loss.excess(x, m, self.numbers[1], np), x - self.loss.mean(m, np)
        return np.array([np.sum(excess * kept), np.vdot(residual, residual)])

    def _slopes(self, model: Matricised, x: Array, weights: Array | None, work: _Workspace) -> None:
        outs = [model.view(out) for out in work.slopes]
        if self._ran("slopes_kernel", model, x, weights, work, outs):
            return
        x, m, kept = self._observed(model, x, weights)
        for out, values in zip(outs, self.loss.slopes(x, m, self.numbers[1], np), strict=True):
            if weights is None or x.ndim == 2:
                np.multiply(values, kept, out=out)
            else:
                out[...] = 0
                out[weights > 0] = values * kept

    def _observed(
        self, model: Matricised, x: Array, weights: Array | None
    ) -> tuple[Array, Array, Array | float]:
        """x, m and the weights where those are not 0, as a gap may lie outside a loss's domain."""
        x, m = np.multiply(x, self.numbers[0], dtype=float), model.left.dot(model.right)
        if weights is None or weights.all():
            return x, m, 1.0 if weights is None else weights
        seen = weights > 0
        return x[seen], m[seen], weights[seen]

    def _ran(
        self,
        name: str,
        model: Matricised,
        x: Array,
        weights: Array | None,
        work: _Workspace,
        outs: Any,
    ) -> bool:
        """Whether a compiled kernel did the work."""
        if not (self.loss.compiled and worth_compiling(self.block.size * HEAVINESS)):
            return False
        with suppress(CompileError):
            from parcpd.kernels.dense import loss_loops

            variant = self.loss.name, x.dtype.type.__name__, weights is not None
            kernel = getattr(loss_loops, name)(cpu.host(), *variant)
            arrays = model.view(work.weights), self.numbers, *outs
            model.in_parts(lambda rows, halves, sizes: kernel(x, *halves, *arrays, *sizes))
            return True
        return False


def _sides(shape: Shape) -> list[int]:
    """A tile's sides, for a block in C order. The fastest modes are cut only if they are long."""
    sides = [1] * len(shape)
    for most, longest in (
        (LONGEST_RUN, math.inf),
        (TILE_ENTRIES, LONGEST_RUN),
        (TILE_ENTRIES, math.inf),
    ):
        for k in reversed(range(len(shape))):
            if sides[k] > 1 and shape[k] > longest:
                continue
            room = max(1, most * sides[k] // math.prod(sides))
            sides[k] = max(1, ceil_div(shape[k], max(1, ceil_div(shape[k], room))))
    return sides
