"""How strongly each sample pulls on a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.base.types import Array
from parcpd.model.axis import mode_number
from parcpd.model.cp_model import as_model
from parcpd.model.labelled import with_unknowns
from parcpd.model.normal_form import unit_columns

TIMES_MEAN = 2  # the usual limit in regression
FALSE_ALARMS = 0.01  # among models whose scores are Gaussian
ALONE = 0.8  # such a sample all but makes a component, which matters where the mean is far lower


def leverage(model: Any, mode: int | str = 0) -> Array:
    """The diagonal of A inverse(A.T A) A.T, for that mode's factor A. Not collective.

    The values lie from 0 to 1 and add up to the rank. A sample near 1 has a component to itself.
    One that had no data is NaN.

    Parameters
    ----------
    model : CPModel, Result, (weights, factors), or a model of TensorLy or pyttb
    mode : int or str
        The mode of the samples.

    Examples
    --------
    >>> parcpd.leverage((None, [np.ones((4, 1)), np.ones((3, 1))])).round(9).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    model = as_model(model)
    mode = mode_number(model.axes, mode)
    A = unit_columns(model)[1][mode]
    return with_unknowns(np.vecdot(A, np.linalg.pinv(A).T), model.axes[mode])


def high_leverage(values: Array, rank: int) -> float:
    """The limit above which a sample stands out both from the mean and from the median.

    Gaussian scores give leverages like chi-squared with `rank` degrees of freedom, whose tail is
    long at low rank. The second limit is where they would seldom reach.
    """
    from scipy.special import chdtri

    known = values[~np.isnan(values)]
    tail = chdtri(rank, FALSE_ALARMS / len(known)) / chdtri(rank, 0.5)
    by_mean, by_median = TIMES_MEAN * known.mean(), tail * np.median(known)
    return float(max(by_mean, min(by_median, ALONE) if by_mean <= ALONE else by_median))
