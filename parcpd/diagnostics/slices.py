"""The error of each slice, and the slices that stand out."""

from __future__ import annotations

import numpy as np

from parcpd.diagnostics.residuals import Observed
from parcpd.model import Array, CPModel

TIMES_MEDIAN, DEVIATIONS = 2, 6
DEVIATION_PER_MAD = 1.4826  # of a normal distribution


def errors_by_slice(observed: Observed, model: CPModel) -> list[Array]:
    """Collective: each slice's RMS residual over the tensor's RMS entry; NaN if it has no data."""
    layout = observed.layout
    sums = [np.zeros(length) for length in model.shape]
    for _, box, residual, _ in observed.residuals(model):
        step = -1 if residual.flags.c_contiguous else 1
        squares = np.square(residual, out=residual).ravel("K")
        for total, span in zip(sums[::step], box[::step], strict=True):  # the fastest mode first
            rows = squares.reshape(-1, span.stop - span.start)
            total[span] += np.ones(len(rows)) @ rows
            squares = rows @ np.ones(rows.shape[1])
    return [
        np.sqrt(layout.group.sum(squares) * observed.count / np.where(counts > 0, counts, np.nan))
        for squares, counts in zip(sums, observed.per_slice, strict=True)
    ]


def outlying(errors: Array, resolution: float) -> list[int]:
    """The slices far above the median both in ratio and in robust deviations, worst first."""
    median = np.nanmedian(errors)
    deviation = DEVIATION_PER_MAD * np.nanmedian(np.abs(errors - median))
    limit = max(TIMES_MEDIAN * median, median + DEVIATIONS * deviation, resolution)
    found = np.flatnonzero(errors > limit)
    return found[np.argsort(-errors[found], kind="stable")].tolist()


def resolution(dtype: np.dtype) -> float:
    """The relative error below which a fit counts as exact."""
    return max(1e-8, 100 * float(np.finfo(dtype).eps))
