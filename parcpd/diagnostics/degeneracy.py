"""Components that are large and nearly cancel."""

from __future__ import annotations

import numpy as np

from parcpd.kernels.khatri_rao import hadamard
from parcpd.model import Array, CPModel, unit_columns

OPPOSED, CANCELLING = -0.85, 3.0


def congruences(model: CPModel) -> tuple[Array, Array]:
    """The components' sizes, the largest 1, and the cosines between them as tensors."""
    weights, factors = unit_columns(model)
    signs, sizes = np.sign(weights), np.abs(weights)
    cosines = hadamard([factor.T @ factor for factor in factors]) * signs * signs[:, None]
    return sizes / (sizes.max() or 1), cosines


def is_degenerate(model: CPModel) -> bool:
    """Two sizeable components point nearly opposite ways, or all are far larger than their sum."""
    sizes, cosines = congruences(model)
    total = np.sqrt(max(sizes @ cosines @ sizes, 0))
    sizeable = sizes > 0.1 * total
    opposed = cosines[sizeable][:, sizeable].min(initial=0) < OPPOSED
    return bool(opposed or np.linalg.norm(sizes) > CANCELLING * total)
