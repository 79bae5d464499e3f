"""The observed and the missing entries of a tensor that is in a file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.partition import shifted, stored_windows
from parcpd.base.types import Array, Box
from parcpd.data.missing import (
    PIECE_ENTRIES,
    MissingEntries,
    count_by_slice,
    own_part,
    require_observed,
)
from parcpd.data.observed import Observed, Piece
from parcpd.data.streamed.file_block import refuse_streamed
from parcpd.data.streamed.streamed_block import StreamedBlock, streamed_tree
from parcpd.data.streamed.streamed_tensor import StreamedTensor
from parcpd.data.summary import Summary, merged, summary_of
from parcpd.data.tensor import Tensor
from parcpd.kernels.dense.mask_tree import MaskTree
from parcpd.kernels.dense.tree import DimensionTree


class StreamedGaps(MissingEntries):
    """Even a bit for each entry may not fit, so they are found again in each tile."""

    def _scan(self, mask: Array | None) -> tuple[Array, list[Array]]:
        block = self.tensor.block
        counts, step = [np.zeros(n) for n in block.shape], 1 if block.flags.c_contiguous else -1
        self._sums = np.zeros((block.ndim, 2))
        for box, observed in self._observed_tiles(()):
            absent = ~observed
            count_by_slice(absent if step == 1 else absent.T, box[::step], counts[::step])
            for mode in range(block.ndim):
                along = np.moveaxis(absent, mode, 0)
                self._sums[mode] += list(
                    map(np.count_nonzero, (along[:-1], along[:-1] & along[1:]))
                )
        return np.empty(0, np.uint8), counts

    def _neighbour_counts(self) -> Array:
        return self._sums.copy()

    def _observed_tiles(self, contracted: Collection[int]) -> Iterator[tuple[Box, Array]]:
        file: Any = self.tensor.block
        # Tiles that are deep in the slowest mode show whether gaps follow gaps along it too.
        slowest = [file.ndim - 1 if file.fortran else 0]
        return ((box, tile == tile) for box, tile in file.tiles(contracted or slowest))

    def tree(self) -> DimensionTree:
        """Of the tensor that is 1 where observed."""
        tensor = self.tensor
        return streamed_tree(tensor.layout, tensor.block, 1, np.float64, self._observed_tiles)

    def mask_tree(self, kind: type[DimensionTree]) -> MaskTree:
        return MaskTree(self.tree())


class Streamed(Observed):
    def __init__(self, tensor: StreamedTensor, mask: Tensor | Array | None = None) -> None:
        tensor.require_unchanged()
        if mask is not None:
            tensor = tensor.masked(own_part(mask, tensor))
        self._is_masked = mask is not None
        super().__init__(tensor)

    def _find_missing(self, mask: Tensor | Array | None) -> MissingEntries | None:
        if not self.tensor.summary.missing:
            return None
        missing = StreamedGaps(self.tensor)
        missing.masked = self._is_masked
        return require_observed(missing)

    def block(self, dtype: DTypeLike | None = None) -> StreamedBlock:
        file: Any = self.tensor.block
        return StreamedBlock(self.layout, file, self.preprocessing, self.missing is not None)

    def take(self, mode: int, indices: Sequence[int]) -> Observed:
        refuse_streamed("resampling")

    def pieces(self, scale: float) -> Iterator[Piece]:
        block = self.block()
        for box, tile in block.file.tiles():
            absent = np.isnan(tile)
            tile = block.imputed(box, tile)
            for part in stored_windows(tile, PIECE_ENTRIES):
                values = np.multiply(tile[part], scale, dtype=np.float64)
                window, gaps = shifted(part, box), np.flatnonzero(absent[part].ravel("K"))
                yield Piece(window, shifted(window, self.layout.box), values, gaps)

    def _summary_of_entries(self) -> Summary:
        if not self.preprocessing:
            return self.tensor.summary
        own = merged([summary_of(piece.values, piece.box) for piece in self.pieces(1)])
        return merged(self.layout.group.all_gather(own))
