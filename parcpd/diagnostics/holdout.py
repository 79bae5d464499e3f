"""Entries set aside to test a model on. They depend on the seed and the global index alone."""

from __future__ import annotations

import numpy as np

from parcpd.diagnostics.residuals import Observed
from parcpd.errors import InputError
from parcpd.model import Array, CPModel
from parcpd.partition import Box
from parcpd.tensor.dense import Tensor

# Each entry draws a lot, and the first GROUPS lots are held out. How the error varies between
# those groups gives a standard error for the difference between two models.
LOTS, GROUPS = 320, 32
HOLDOUT_STREAM = 103


class Holdout:
    """`training` is a mask of the other observed entries, at one byte for each of the block's."""

    def __init__(self, observed: Observed, seed: int) -> None:
        self.observed = observed
        layout = observed.layout
        self.key = np.random.SeedSequence([seed, HOLDOUT_STREAM]).generate_state(1, np.uint64)
        kept = np.ones_like(observed.tensor.block, np.uint8)
        squares = np.zeros(2)  # of the held-out entries, and of the rest
        self.held: list[tuple[Array, Array]] = []  # in each piece: flat indices, and their groups
        for window, box, values, gaps in observed.pieces(1 / observed.norm):
            lots = self._lots(box, values.flags.c_contiguous)
            flat = values.ravel("K")
            held = np.flatnonzero(lots < GROUPS)
            self.held.append((held.astype(np.int32), lots[held].astype(np.uint8)))
            kept[window].ravel("K")[np.concatenate([held, gaps])] = 0
            squares[0] += flat[held] @ flat[held]
            flat[held] = 0
            squares[1] += flat @ flat
        self.squares, rest = layout.group.broadcast(layout.group.sum(squares).tolist())
        if not (self.squares and rest):
            raise InputError("the tensor has too few nonzero entries to hold a tenth of them out")
        self.training = Tensor(layout, kept)

    def shares(self, model: CPModel) -> list[float]:
        """Collective: each group's part of the squared relative error on the held-out entries."""
        sums = np.zeros(GROUPS)
        group = self.observed.layout.group
        for piece, (held, lots) in zip(self.observed.residuals(model), self.held, strict=True):
            sums += np.bincount(lots, np.square(piece.values.ravel("K")[held]), GROUPS)
        return group.broadcast((group.sum(sums) / self.squares).tolist())

    def _lots(self, box: Box, c_order: bool) -> Array:
        """SplitMix64's output at each flat index: unlike a generator, it needs no order."""
        z = np.zeros(1, np.uint64)
        for span, length in zip(np.ogrid[box], self.observed.tensor.shape, strict=True):
            z = z * np.uint64(length) + span.astype(np.uint64)
        z = z.ravel("C" if c_order else "F")
        z *= 0x9E3779B97F4A7C15
        z += self.key
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            z ^= z >> shift
            z *= multiplier
        z ^= z >> 31
        return z - z // LOTS * LOTS  # NumPy divides far faster than it takes remainders
