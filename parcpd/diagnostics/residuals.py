"""What a model leaves unexplained, one small window of the block at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from parcpd.errors import InputError
from parcpd.kernels.reconstruct import Matricised
from parcpd.model import Array, CPModel, unit_columns
from parcpd.partition import Box, shifted, stored_windows
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import PIECE_ENTRIES, find_gaps
from parcpd.tensor.survey import look, merged
from parcpd.tensor.target import require_finite


class Piece(NamedTuple):
    window: Box  # within the block
    box: Box  # within the tensor
    values: Array  # contiguous, like the block
    gaps: Array  # indices into values.ravel("K")


class Observed:
    """The entries that are neither NaN nor hidden by a mask. Making it is collective."""

    def __init__(self, tensor: Tensor, mask: Tensor | Array | None = None) -> None:
        self.tensor, self.layout = tensor, tensor.layout
        self.gaps = gaps = find_gaps(tensor, mask)
        self.remarks = gaps.remarks() if gaps else []
        self.count = tensor.size - (gaps.count if gaps else 0)
        self.per_slice = [
            tensor.size // length - (gaps.per_slice[mode] if gaps else np.zeros(length))
            for mode, length in enumerate(tensor.shape)
        ]
        if mask is None:
            require_finite(tensor)
        self.norm = tensor.survey.norm if mask is None else self._masked_norm()
        if self.norm == 0:
            raise InputError("every observed entry of the tensor is zero")

    def pieces(self, scale: float) -> Iterator[Piece]:
        """The data times `scale`, in float64, with 0 in the gaps."""
        block, none = self.tensor.block, np.empty(0, np.intp)
        whole = ((window, None, none) for window in stored_windows(block, PIECE_ENTRIES))
        for window, _, gaps in self.gaps.pieces(block) if self.gaps else whole:
            with np.errstate(over="ignore"):  # in entries that a mask hides
                values = np.multiply(block[window], scale, dtype=np.float64)
            values.ravel("K")[gaps] = 0
            yield Piece(window, shifted(window, self.layout.box), values, gaps)

    def residuals(self, model: CPModel) -> Iterator[Piece]:
        """Data less model, over the data's norm. It is 0 in a gap, as if the model filled it."""
        weights, factors = unit_columns(model)
        for piece in self.pieces(1 / self.norm):
            rows = [factor[span] for factor, span in zip(factors, piece.box, strict=True)]
            fitted = Matricised(piece.values, weights / self.norm, rows)
            fitted.view(piece.values)[...] -= fitted.left @ fitted.right
            piece.values.ravel("K")[piece.gaps] = 0
            yield piece

    def _masked_norm(self) -> float:
        """From the pieces, as a mask may hide entries far larger than the others."""
        own = merged([look(piece.values) for piece in self.pieces(1)])
        found = merged(self.layout.group.all_gather(own))
        if found.first_infinite:
            raise InputError("the tensor has an infinite entry that the mask does not hide")
        return found.norm
