"""What a model leaves unexplained, one small window of the block at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parcpd.errors import InputError
from parcpd.kernels.reconstruct import reconstruct_into
from parcpd.model import Array, CPModel, unit_columns
from parcpd.partition import Box, shifted, windows
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import find_gaps
from parcpd.tensor.target import require_finite

PIECE_ENTRIES = 1 << 18


@dataclass(frozen=True)
class Piece:
    window: Box  # within the block
    box: Box  # within the tensor
    seen: Array
    values: Array  # float64, over the norm of all observed entries, and 0 in the gaps


class Observed:
    """The entries that are neither NaN nor hidden by a mask. Making it is collective."""

    def __init__(self, tensor: Tensor, mask: Tensor | Array | None = None) -> None:
        gaps, self.tensor, self.layout = find_gaps(tensor, mask), tensor, tensor.layout
        self.remarks = gaps.remarks() if gaps else []
        self.count = tensor.size - (gaps.count if gaps else 0)
        self.per_slice = [
            tensor.size // length - (gaps.per_slice[mode] if gaps else np.zeros(length))
            for mode, length in enumerate(tensor.shape)
        ]
        self.mask, self.norm = None, tensor.survey.norm
        if mask is None:
            require_finite(tensor)
        else:
            self.mask = mask.block if isinstance(mask, Tensor) else np.asarray(mask)[tensor.slices]
            self.norm = self._masked_norm()
        if self.norm == 0:
            raise InputError("every observed entry of the tensor is zero")

    def pieces(self) -> Iterator[Piece]:
        block = self.tensor.block
        step = 1 if block.flags.c_contiguous else -1
        for window in (w[::step] for w in windows(block.shape[::step], PIECE_ENTRIES)):
            values = block[window].astype(np.float64)
            seen = ~np.isnan(values)
            if self.mask is not None:
                seen &= self.mask[window] != 0
            values[~seen] = 0
            values /= self.norm
            yield Piece(window, shifted(window, self.layout.box), seen, values)

    def residuals(self, model: CPModel) -> Iterator[tuple[Piece, Array]]:
        """Data less model, in the pieces' units. It is 0 in a gap, as if the model filled it."""
        weights, factors = unit_columns(model)
        for piece in self.pieces():
            residual = np.empty_like(piece.values)
            rows = [factor[span] for factor, span in zip(factors, piece.box, strict=True)]
            reconstruct_into(residual, weights / self.norm, rows)
            np.subtract(piece.values, residual, out=residual)
            residual *= piece.seen
            yield piece, residual

    def _masked_norm(self) -> float:
        """Scaled by the largest observed entry, as a mask may hide far larger ones."""
        self.norm = 1.0
        peak = max((float(np.abs(piece.values).max()) for piece in self.pieces()), default=0.0)
        self.norm = max(self.layout.group.all_gather(peak)) or 1.0
        if self.norm == np.inf:
            raise InputError("the tensor has an infinite entry that the mask does not hide")
        squares = sum(float(np.square(piece.values).sum()) for piece in self.pieces())
        return self.norm * float(np.sqrt(self.layout.group.sum([float(squares)])[0]))
