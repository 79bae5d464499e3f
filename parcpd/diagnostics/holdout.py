"""Entries set aside to test a model on. They depend on the seed and the global index alone."""

from __future__ import annotations

import numpy as np

from parcpd.diagnostics.residuals import Observed, Piece
from parcpd.errors import InputError
from parcpd.model import Array, CPModel
from parcpd.tensor.dense import Tensor

# Each entry draws a lot, and the first GROUPS lots are held out. How the error varies between
# those groups gives a standard error for the difference between two models.
LOTS, GROUPS = 320, 32
HOLDOUT_STREAM = 103


class Holdout:
    """`training` is a mask of the other observed entries, at one byte for each of the block's."""

    def __init__(self, observed: Observed, seed: int) -> None:
        self.observed, layout = observed, observed.layout
        self.key = np.random.SeedSequence([seed, HOLDOUT_STREAM]).generate_state(1, np.uint64)
        kept, squares = np.empty_like(observed.tensor.block, np.uint8), np.zeros(2)
        for piece in observed.pieces():
            held = self._lots(piece) < GROUPS
            kept[piece.window] = piece.seen & ~held
            squares += [np.square(piece.values[part]).sum() for part in (held, ~held)]
        self.squares, rest = layout.group.broadcast(layout.group.sum(squares).tolist())
        if not (self.squares and rest):
            raise InputError("the tensor has too few nonzero entries to hold a tenth of them out")
        self.training = Tensor(layout, kept)

    def shares(self, model: CPModel) -> list[float]:
        """Collective: each group's part of the squared relative error on the held-out entries."""
        sums, group = np.zeros(GROUPS), self.observed.layout.group
        for piece, residual in self.observed.residuals(model):
            lots = self._lots(piece)
            held = lots < GROUPS
            sums += np.bincount(lots[held], np.square(residual[held]), GROUPS)
        return group.broadcast((group.sum(sums) / self.squares).tolist())

    def _lots(self, piece: Piece) -> Array:
        """SplitMix64's output at each flat index: unlike a generator, it needs no order."""
        index = np.zeros(1, np.uint64)
        for span, length in zip(np.ogrid[piece.box], self.observed.tensor.shape, strict=True):
            index = index * np.uint64(length) + span.astype(np.uint64)
        z = self.key + index * 0x9E3779B97F4A7C15
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
        z = (z ^ z >> 27) * 0x94D049BB133111EB
        return ((z ^ z >> 31) % LOTS).astype(np.intp)
