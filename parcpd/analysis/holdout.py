"""Entries set aside to test a model on. They depend on the seed and the global index alone."""

from __future__ import annotations

import math

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape, overlap, shifted
from parcpd.base.types import Array, Box, Shape
from parcpd.data.criterion import misfits
from parcpd.data.observed import Observed
from parcpd.data.tensor import Tensor
from parcpd.model.cp_model import CPModel

# Each cell draws a lot, and the first GROUPS lots are held out. How the error varies between
# those groups gives a standard error for the difference between two models.
LOTS, GROUPS = 320, 32
HOLDOUT_STREAM = 103
DEALT_CELLS = 1 << 16  # so few get their lots by shuffling, or chance would leave groups empty
SAMPLED_ENTRIES = 1 << 20  # of the residual, from which its correlations are taken
CORRELATED, UNCORRELATED = 0.3, 0.1  # between neighbours, and at the distance where it has faded
CELL_REACH = 4  # times that distance, so that most of a cell is out of reach of its neighbours
CELLS_PER_SLICE = 8  # at least, so that no slice is held out whole


class Holdout:
    """A tenth of the observed entries, set aside in cells with these `sides`.

    `training` is the mask of the observed entries that remain. It takes one byte for each entry.
    """

    def __init__(self, observed: Observed, seed: int, sides: Shape | None = None) -> None:
        self.observed, layout = observed, observed.layout
        self.sides = sides or (1,) * len(layout.shape)
        self.cells = tuple(map(ceil_div, layout.shape, self.sides))
        self.key = np.random.SeedSequence([seed, HOLDOUT_STREAM]).generate_state(1, np.uint64)
        self.dealt: Array | None = None
        if max(self.sides) > 1 and (count := math.prod(self.cells)) <= DEALT_CELLS:
            self.dealt = np.random.default_rng(self.key).permutation(count) * LOTS // count
        block = observed.tensor.block
        kept = np.ones(block.shape, np.uint8, "C" if block.flags.c_contiguous else "F")
        squares = np.zeros(2)  # of the held-out entries, and of the rest
        self.held: list[tuple[Array, Array]] = []  # in each piece: flat indices, and their groups
        for window, box, values, gaps in misfits(observed, None):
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
        rest_of = Observed(observed.tensor, self.training).under(observed.preprocessing)
        self.trained_on = rest_of.judged_by(observed.loss, observed.weights).measured()

    def shares(self, model: CPModel) -> list[float]:
        """Collective: each group's part of the squared relative misfit on the held-out entries."""
        sums = np.zeros(GROUPS)
        group = self.observed.layout.group
        for piece, (held, lots) in zip(misfits(self.observed, model), self.held, strict=True):
            sums += np.bincount(lots, np.square(piece.values.ravel("K")[held]), GROUPS)
        return group.broadcast((group.sum(sums) / self.squares).tolist())

    def _lots(self, box: Box, c_order: bool) -> Array:
        """SplitMix64's output at each cell's flat index: unlike a generator, it needs no order."""
        z = np.zeros(1, np.uint64)
        for span, side, count in zip(np.ogrid[box], self.sides, self.cells, strict=True):
            z = z * np.uint64(count) + (span // side).astype(np.uint64)
        z = z.ravel("C" if c_order else "F")
        if self.dealt is not None:
            return self.dealt[z]
        z *= 0x9E3779B97F4A7C15
        z += self.key
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            z ^= z >> shift
            z *= multiplier
        z ^= z >> 31
        return z - z // LOTS * LOTS  # NumPy divides far faster than it takes remainders


def cell_sides(observed: Observed, model: CPModel) -> Shape:
    """Collective: cells long enough that their neighbours do not give their residuals away.

    Where noise is smooth, a model that fits it predicts single entries well, and so would win.
    """
    residual, shape = _middle_of_residual(observed, model), observed.tensor.shape
    reaches = observed.layout.group.broadcast([_reach(residual, k) for k in range(len(shape))])
    sides = [
        min(length, CELL_REACH * reach or 1) for length, reach in zip(shape, reaches, strict=True)
    ]
    while max(sides) > 1:
        cells = list(map(ceil_div, shape, sides))
        if math.prod(cells) >= max(LOTS, CELLS_PER_SLICE * max(cells)):
            break
        # One mode held out whole leaks nothing, so the longest side is the last to shrink.
        *others, longest = sorted(
            (k for k in range(len(shape)) if sides[k] > 1), key=sides.__getitem__
        )
        mode = others[-1] if others else longest
        sides[mode] = sides[mode] * 3 // 4
    return tuple(sides)


def _middle_of_residual(observed: Observed, model: CPModel) -> Array:
    lengths = list(model.shape)
    while math.prod(lengths) > SAMPLED_ENTRIES:
        lengths[lengths.index(max(lengths))] //= 2
    middle = tuple(
        slice((n - m) // 2, (n + m) // 2) for n, m in zip(model.shape, lengths, strict=True)
    )
    sample = np.zeros(box_shape(middle))
    for piece in misfits(observed, model):
        shared = overlap(piece.box, middle)
        if 0 not in box_shape(shared):
            sample[shifted(shared, middle, -1)] = piece.values[shifted(shared, piece.box, -1)]
    return observed.layout.group.sum(sample)


def _reach(residual: Array, mode: int) -> int:
    """The distance along a mode at which residuals are no more alike than distant ones are."""
    rows = np.moveaxis(residual, mode, 0).reshape(residual.shape[mode], -1)

    def unlikeness(lag: int) -> float:
        return float(np.mean(np.square(rows[lag:] - rows[:-lag])))

    far = len(rows) // 2
    if far < 2 or not unlikeness(1) < (1 - CORRELATED) * (distant := unlikeness(far)):
        return 0
    lag = 2
    while lag < far and unlikeness(lag) < (1 - UNCORRELATED) * distant:
        lag *= 2
    return lag
