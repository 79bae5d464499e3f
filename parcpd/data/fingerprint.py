"""A few numbers that tell tensors apart, whatever their grid."""

from __future__ import annotations

import numpy as np

from parcpd.data.observed import Observed
from parcpd.parallel.long_rows import drawn_rows

PROJECTIONS = 6
TOLERANCE = 1e-11  # of the norm; rounding, in the data or in the sums, is far below it


def fingerprint(observed: Observed) -> list[float]:
    """Collective: the norm, and random projections of the entries and of the missing fractions."""
    tensor, layout, norm, gaps = observed.tensor, observed.layout, observed.norm, observed.missing
    rng = np.random.RandomState(0)  # the one generator whose stream NumPy promises never to change
    rows = [drawn_rows(layout, k, PROJECTIONS, rng.standard_normal) for k in range(tensor.ndim)]
    image = observed.contraction().mttkrp(0, rows)
    entries = layout.group.sum((image * rows[0]).sum(axis=0)) / norm
    fractions = [gaps.fractions(k)[layout.box[k], None] for k in range(tensor.ndim)] if gaps else []
    missing = [layout.inner(k, own, rows[k]).sum() for k, own in enumerate(fractions)]
    return layout.group.broadcast([np.log(norm).item(), *entries.tolist(), *map(float, missing)])


def same_fingerprint(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=TOLERANCE)
