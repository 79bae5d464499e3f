"""A large block that is centred and scaled tile by tile as it is read, and never copied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from parcpd.base.partition import box_shape, rows_in, shifted, stored_windows
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box
from parcpd.data.missing import marks_of
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense.imputation import TILE_ENTRIES, Imputer, Model
from parcpd.kernels.dense.reconstruct import residual_squares
from parcpd.model.preprocessing import Preprocessing


class PreprocessingReader:
    """It takes the place of an `Imputer`. The block is the tensor's part `place`.

    `observed` is a boolean array like the block, or None if no entry is missing.
    """

    def __init__(
        self, block: Array, place: Box, preprocessing: Preprocessing, observed: Array | None
    ) -> None:
        self.block, self.place, self.preprocessing = block, place, preprocessing
        self.observed = observed
        self.model: Model | None = None
        self.order: Any = "C" if block.flags.c_contiguous else "F"
        self._scratch = Scratch(block.dtype)

    @counts_as("contraction")
    def part(self, box: Box) -> Array:
        tile = self._tile(box)
        if self.observed is None:
            return tile
        imputer = self._imputer(tile, box)
        imputer.model = self.model and (self.model[0], rows_in(self.model[1], box))
        return imputer.part(shifted(box, box, -1))

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        total = 0.0
        for box in stored_windows(self.block, TILE_ENTRIES):
            tile, rows = self._tile(box), rows_in(factors, box)
            if self.observed is None:
                total += residual_squares(tile, weights, rows, scale)
            else:
                total += self._imputer(tile, box).residual_squares(weights, rows, scale)
        return total

    def _tile(self, box: Box) -> Array:
        shape = box_shape(box)
        tile = self._scratch.rows(1, math.prod(shape))[0].reshape(shape, order=self.order)
        self.preprocessing.apply(self.block[box], shifted(box, self.place), tile)
        return tile

    def _imputer(self, tile: Array, box: Box) -> Imputer:
        assert self.observed is not None
        return Imputer(tile, marks_of(~self.observed[box].ravel(self.order)))
