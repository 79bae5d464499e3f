"""The passes of a fit over a block that is in a file."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.partition import rows_in, shifted
from parcpd.base.types import Array, Box, Shape
from parcpd.data.blocks import TiledBlock
from parcpd.data.missing import marks_of
from parcpd.data.streamed.file_block import FileBlock
from parcpd.kernels.dense.imputation import Imputer, Model
from parcpd.kernels.dense.passes import Pass, best_pass
from parcpd.kernels.dense.reconstruct import residual_squares
from parcpd.kernels.dense.tree import DimensionTree
from parcpd.model.preprocessing import Preprocessing
from parcpd.parallel.grid import Grid
from parcpd.parallel.memory import memory_per_process

PARTIAL_SHARE = 0.35  # of a process's memory, for the result of a pass


def partial_entries(shape: Shape, first: int, count: int) -> int:
    return math.prod(shape[(first + step) % len(shape)] for step in range(count))


def modes_served(shape: Shape, first: int, most: int, columns_bytes: int, memory: float) -> int:
    """Reading takes the time, so a pass serves as many updates as there is room for."""
    fitting = (
        count
        for count in range(most, 1, -1)
        if partial_entries(shape, first, count) * columns_bytes <= PARTIAL_SHARE * memory
    )
    return next(fitting, 1)


class StreamedTree(DimensionTree):
    memory = math.inf

    def _planned(self, mode: int, rank: int) -> Pass:
        shape, itemsize = self.block.shape, self.dtype.itemsize
        most = len(shape) - (1 if self.across_sweeps else max(mode, 1))
        count = modes_served(shape, mode, most, rank * itemsize, self.memory)
        return best_pass(shape, self.fortran, itemsize, rank, mode, count, False)


def streamed_tree(
    layout: Grid, block: Any, gain: float, dtype: DTypeLike, tiles: Any
) -> StreamedTree:
    tree = StreamedTree(block, gain, dtype, tiles)
    tree.memory = memory_per_process(layout.group)
    return tree


class StreamedBlock(TiledBlock):
    """Each tile is centred, scaled and imputed as it comes, so it is its own reader."""

    def __init__(
        self, layout: Grid, file: FileBlock, preprocessing: Preprocessing, has_gaps: bool
    ) -> None:
        self.model: Model | None = None
        block: Any = file
        super().__init__(block, self)
        self.layout, self.file = layout, file
        self.preprocessing, self.has_gaps = preprocessing, has_gaps

    def part(self, box: Box) -> Array:
        return self.imputed(box, self.file[box])

    def contraction(self, gain: float, dtype: DTypeLike) -> DimensionTree:
        return streamed_tree(self.layout, self.file, gain, dtype, self._tiles)

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        total = 0.0
        for box, tile in self.file.tiles():
            rows, tile = rows_in(factors, box), self._preprocessed(box, tile)
            if self.has_gaps:
                total += _imputer(tile).residual_squares(weights, rows, scale)
            else:
                total += residual_squares(tile, weights, rows, scale)
        return total

    def imputed(self, box: Box, tile: Array) -> Array:
        tile = self._preprocessed(box, tile)
        if not self.has_gaps:
            return tile
        imputer = _imputer(tile)
        imputer.model = self.model and (self.model[0], rows_in(self.model[1], box))
        return imputer.part(shifted(box, box, -1))

    def _tiles(
        self, contracted: Collection[int], box: Box | None = None
    ) -> Iterator[tuple[Box, Array]]:
        for place, tile in self.file.tiles(contracted, box):
            yield place, self.imputed(place, tile)

    def _preprocessed(self, box: Box, tile: Array) -> Array:
        if self.preprocessing:
            self.preprocessing.apply(tile, shifted(box, self.layout.box), tile)
        return tile


def _imputer(tile: Array) -> Imputer:
    return Imputer(tile, marks_of(np.isnan(tile).ravel("K")))
