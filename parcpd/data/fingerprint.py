"""A few numbers that tell tensors apart, whatever their grid."""

from __future__ import annotations

import numpy as np

from parcpd.data.observed import Observed

PROJECTIONS = 6
TOLERANCE = 1e-11  # of the norm; rounding, in the data or in the sums, is far below it


def fingerprint(observed: Observed) -> list[float]:
    """Collective: the norm, and random projections of the entries and of the missing fractions."""
    tensor, layout, norm, gaps = observed.tensor, observed.layout, observed.norm, observed.missing
    rng = np.random.RandomState(0)  # the one generator whose stream NumPy promises never to change
    weights = [rng.standard_normal((length, PROJECTIONS)) for length in tensor.shape]
    rows = layout.own_rows(weights)
    image = observed.contraction().mttkrp(0, rows)
    entries = layout.group.sum((image * rows[0]).sum(axis=0)) / norm
    missing = [(gaps.fractions(k) @ w).sum() for k, w in enumerate(weights)] if gaps else []
    return layout.group.broadcast([np.log(norm).item(), *entries.tolist(), *map(float, missing)])


def same_fingerprint(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=TOLERANCE)
