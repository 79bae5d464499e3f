"""Row solvers: each solves A @ Z = M for one mode's rows."""

from __future__ import annotations

import numpy as np

from parcpd.model import Array

INVERSE_IS_ACCURATE, SINGULAR = 1e2, 1e13  # condition numbers


def solve_rows(Z: Array, M: Array) -> Array:
    """The solution, or the least-norm one if Z is singular."""
    try:
        inverse = np.linalg.inv(Z)
        condition = np.abs(inverse).max() * np.abs(Z).max()
    except np.linalg.LinAlgError:
        condition = np.inf
    if not condition < SINGULAR:
        inverse = np.linalg.pinv(Z, rcond=1 / SINGULAR)
    A = M @ inverse
    if condition > INVERSE_IS_ACCURATE:
        # A product with the inverse is several times faster than LU, and as good once refined.
        A += (M - A @ Z) @ inverse
    return A
