"""One process's entries, as the solvers read them. Nothing here communicates, or writes to them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import namespace
from parcpd.base.partition import box_shape, shifted
from parcpd.base.types import Array, Box
from parcpd.kernels.dense.imputation import Imputer, Model, imputation_tiles
from parcpd.kernels.dense.multiply import multiply_modes
from parcpd.kernels.dense.reconstruct import residual_squares
from parcpd.kernels.dense.tree import DimensionTree

# A block up to this size is imputed or centred whole, once for each model. A larger one is
# treated tile by tile in every pass, so that it is never copied.
WHOLE_COPY_BYTES = 1 << 25


class Block(Protocol):
    def part(self, box: Box) -> Array:
        """The entries in `box`. The array is valid until the next call, and must not be changed."""

    def contraction(self, gain: float, dtype: DTypeLike) -> DimensionTree:
        """MTTKRPs of the entries times `gain`, with arithmetic in `dtype`."""

    def multiply(self, matrices: dict[int, Array], box: Box) -> Array:
        """The entries in `box` times a matrix in each of some modes, which `box` must span."""

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        """The sum of (scale * (entry - model))^2 over the observed entries."""


class DenseBlock:
    tree_type = DimensionTree

    def __init__(self, array: Array) -> None:
        self.array = array

    def part(self, box: Box) -> Array:
        return self.array[box]

    def contraction(self, gain: float, dtype: DTypeLike) -> DimensionTree:
        return self.tree_type(self.array, gain, dtype)

    def multiply(self, matrices: dict[int, Array], box: Box) -> Array:
        return multiply_modes(self.array[box], matrices)

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        return residual_squares(self.array, weights, factors, scale)


class Reader(Protocol):
    """Gives a block's entries as a fit sees them, which is not as they are stored."""

    model: Model | None  # for the missing entries to take; None stands for zeros

    def part(self, box: Box) -> Array: ...

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float: ...


class TiledBlock:
    """Read a tile at a time. Missing entries are zeros or, after `impute`, a model's values."""

    tree_type = DimensionTree

    def __init__(self, array: Array, reader: Reader) -> None:
        self.array, self.reader = array, reader
        self.box = tuple(slice(0, length) for length in array.shape)
        self.whole: Array | None = None
        self.dtype = array.dtype  # of its parts

    def rough(self) -> TiledBlock:
        """The same entries in float32 tiles, if they can be had so and that saves time."""
        reader = self.reader
        if not isinstance(reader, Imputer) or self.array.nbytes <= WHOLE_COPY_BYTES:
            return self
        other = TiledBlock(self.array, Imputer(self.array, reader.missing_bits, is_rough=True))
        other.dtype = np.dtype(np.float32)
        return other

    def impute(self, model: tuple[Array, Sequence[Array]] | None) -> None:
        """`model` is weights and this process's rows of the factors; None stands for zeros."""
        self.reader.model, self.whole = model, None

    def part(self, box: Box) -> Array:
        if self.array.nbytes > WHOLE_COPY_BYTES:
            return self.reader.part(box)
        if self.whole is None:
            self.whole = self.reader.part(self.box)
        return self.whole[box]

    def contraction(self, gain: float, dtype: DTypeLike) -> DimensionTree:
        return self.tree_type(self.array, gain, dtype, self._tiles)

    def multiply(self, matrices: dict[int, Array], box: Box) -> Array:
        lengths = enumerate(box_shape(box))
        shape = [matrices[k].shape[1] if k in matrices else length for k, length in lengths]
        product = namespace(self.array).zeros(shape, self.dtype)
        for tile, entries in self._tiles(matrices, box):
            spans = enumerate(shifted(tile, box, -1))
            place = tuple(slice(None) if k in matrices else span for k, span in spans)
            rows = {k: matrix[tile[k]] for k, matrix in matrices.items()}
            product[place] += multiply_modes(entries, rows, self.array.size)
        return product

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        return self.reader.residual_squares(weights, factors, scale)

    def _tiles(
        self, contracted: Collection[int], box: Box | None = None
    ) -> Iterator[tuple[Box, Array]]:
        box = box or self.box
        is_small = self.array.nbytes <= WHOLE_COPY_BYTES
        tiles = imputation_tiles(self.array, box, contracted, self.dtype.itemsize)
        for tile in [box] if is_small else tiles:
            yield tile, self.part(tile)
