"""The residual of each slice, and the slices that stand out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array
from parcpd.data.criterion import misfits
from parcpd.data.observed import Observed, Piece
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_losses import slice_misfits
from parcpd.model.cp_model import CPModel

TIMES_MEDIAN, DEVIATIONS = 2, 6
DEVIATION_PER_MAD = 1.4826  # a normal distribution's median absolute deviation is 0.6745 sigma
OUT_OF_PROPORTION = 1.5  # times the usual ratio of a slice's residual to its own size
UNEXPLAINED = 0.7  # at this ratio, the model explains half of a slice's sum of squares
MAP_BINS, MAPPED_MODES = 200, 3


@dataclass(frozen=True)
class Slices:
    """For each mode, RMS values over the tensor's RMS entry; NaN for a slice with no data."""

    errors: list[Array]
    sizes: list[Array]
    error: float  # of the whole model
    spread: float  # the error of a model that is only the mean of all entries, or a loss's baseline
    resolution: float

    @classmethod
    def of(cls, observed: Observed, model: CPModel) -> Slices:
        """Collective."""
        errors, group = errors_by_slice(observed, model), observed.layout.group
        squares = _misfit_squares(observed, None)
        sizes, spread = _root_means(observed, squares), math.sqrt(squares[0].sum())
        if observed.is_plain:
            if isinstance(observed, Listed):
                total = observed.tensor.listed.values.sum(dtype=float) / observed.norm
            else:
                total = sum((p.values.sum() for p in observed.pieces(1 / observed.norm)), 0.0)
            spread = math.sqrt(max(1 - group.sum([total])[0] ** 2 / observed.count, 0))
        error = math.sqrt(np.nansum(errors[0] ** 2 * observed.per_slice[0]) / observed.count)
        return cls(errors, sizes, error, spread, resolution(observed.tensor.dtype))

    def relative(self, mode: int) -> Array:
        """Each slice's residual over its own size."""
        return self.errors[mode] / np.where(self.sizes[mode] > 0, self.sizes[mode], np.nan)

    def outliers(self, sample_mode: int) -> list[list[int]]:
        return [self._outliers(mode, mode == sample_mode) for mode in range(len(self.errors))]

    def _outliers(self, mode: int, are_samples: bool) -> list[int]:
        """Worst first: those whose residual is large, and not merely because they are bright.

        A sample that the model hardly explains counts however dim it is. In other modes, such as
        the tail of a spectrum, that is ordinary.
        """
        errors, relative = self.errors[mode], self.relative(mode)
        median, usual = np.nanmedian(errors), np.nanmedian(relative)
        deviation = DEVIATION_PER_MAD * np.nanmedian(np.abs(errors - median))
        limit = max(TIMES_MEDIAN * median, median + DEVIATIONS * deviation, self.resolution)
        in_proportion = relative <= OUT_OF_PROPORTION * min(usual, self.error)
        flagged = (errors > limit) & ~in_proportion
        if are_samples and TIMES_MEDIAN * usual < UNEXPLAINED:
            flagged |= (relative > UNEXPLAINED) & (errors > self.resolution)
        found = np.flatnonzero(flagged)
        return found[np.argsort(-errors[found], kind="stable")].tolist()


def errors_by_slice(observed: Observed, model: CPModel) -> list[Array]:
    """Collective: each slice's RMS residual over the tensor's RMS entry; NaN if it has no data."""
    return _root_means(observed, _misfit_squares(observed, model))


def _misfit_squares(observed: Observed, model: CPModel | None) -> list[Array]:
    if isinstance(observed, Listed):
        return slice_misfits(observed, model)
    return squares_by_slice(observed, misfits(observed, model))


def squares_by_slice(observed: Observed, pieces: Iterable[Piece]) -> list[Array]:
    """Collective: for each mode, the sum of squares of each slice."""
    sums = [np.zeros(length) for length in observed.tensor.shape]
    for _, box, values, _ in pieces:
        step = -1 if values.flags.c_contiguous else 1
        squares = np.square(values, out=values).ravel("K")
        for total, span in zip(sums[::step], box[::step], strict=True):  # the fastest mode first
            rows = squares.reshape(-1, span.stop - span.start)
            total[span] += np.ones(len(rows)) @ rows
            squares = rows @ np.ones(rows.shape[1])
    return [observed.layout.group.sum(squares) for squares in sums]


def residual_maps(observed: Observed, model: CPModel) -> dict[tuple[int, int], Array]:
    """Collective: for pairs of the longest modes, the RMS residual over all other modes.

    It is over the tensor's RMS entry. The indices of a long mode are pooled into equal bins.
    """
    if isinstance(observed, Listed):
        return {}
    shape, modes = model.shape, list(range(len(model.shape)))
    steps = [ceil_div(length, MAP_BINS) for length in shape]
    pairs = combinations(sorted(sorted(modes, key=lambda k: -shape[k])[:MAPPED_MODES]), 2)
    sums = {pair: np.zeros((2, *(ceil_div(shape[k], steps[k]) for k in pair))) for pair in pairs}
    for _, box, residual, gaps in misfits(observed, model):
        seen = np.ones_like(residual)
        seen.ravel("K")[gaps] = 0
        np.square(residual, out=residual)
        for pair, totals in sums.items():
            bins = [np.arange(box[k].start, box[k].stop) // steps[k] for k in pair]
            firsts = [np.flatnonzero(np.diff(b, prepend=-1)) for b in bins]
            place = tuple(slice(b[0], b[-1] + 1) for b in bins)
            for total, values in zip(totals, (residual, seen), strict=True):
                plane = np.einsum(values, modes, list(pair))
                total[place] += np.add.reduceat(np.add.reduceat(plane, firsts[1], 1), firsts[0], 0)
    sums = {pair: observed.layout.group.sum(totals) for pair, totals in sums.items()}
    return {pair: _root_mean(observed, *totals) for pair, totals in sums.items()}


def resolution(dtype: np.dtype) -> float:
    """The relative error below which a fit counts as exact."""
    return max(1e-8, 100 * float(np.finfo(dtype).eps))


def _root_means(observed: Observed, sums: list[Array]) -> list[Array]:
    return [_root_mean(observed, *pair) for pair in zip(sums, observed.per_slice, strict=True)]


def _root_mean(observed: Observed, squares: Array, counts: Array) -> Array:
    return np.sqrt(squares * float(observed.count) / np.where(counts > 0, counts, np.nan))
