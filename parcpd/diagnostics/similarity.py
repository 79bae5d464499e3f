"""How alike two models are."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.alignment import reordered
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model import as_model, unit_columns


def factor_match_score(a: Any, b: Any, weights: bool = True) -> float:
    """From 0 to 1, where 1 means the same components in any order and with any signs.

    A pair of components scores the product of their columns' absolute cosines, times the ratio of
    their weights unless `weights` is false. The result is the mean over the best pairing; where the
    ranks differ, the larger model's spare components are left out.
    """
    from scipy.optimize import linear_sum_assignment

    first = as_model(a)
    u, left = unit_columns(first)
    v, right = unit_columns(reordered(as_model(b, first.shape), first.axes))
    scores = np.abs(hadamard([x.T @ y for x, y in zip(left, right, strict=True)]))
    if weights:
        low, high = np.minimum.outer(abs(u), abs(v)), np.maximum.outer(abs(u), abs(v))
        scores *= np.divide(low, high, out=np.ones_like(low), where=high > 0)
    return min(1.0, float(scores[linear_sum_assignment(scores, maximize=True)].mean()))
