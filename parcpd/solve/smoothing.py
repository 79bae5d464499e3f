"""The algebra of the roughness |D a|^2, where D takes second differences."""

from __future__ import annotations

import numpy as np

from parcpd.base.types import Array

STENCIL = np.array([1.0, -2.0, 1.0])
TIED = 1e-12  # of the largest entry
LARGEST_EIGENVALUE = 16  # of D.T D, at most


def roughness_slopes(column: Array) -> Array:
    """D.T D a."""
    return np.convolve(np.convolve(column, STENCIL, "valid"), STENCIL)


def bands(curvatures: Array, strength: float) -> Array:
    """diag(curvatures) + strength D.T D, as its diagonal and the two below."""
    ones, lower = np.full(len(curvatures) - 2, strength), np.zeros((3, len(curvatures)))
    lower[0] = curvatures + np.convolve(ones, [1, 4, 1])
    lower[1, :-1], lower[2, :-2] = np.convolve(ones, [-2, -2]), ones
    return lower


def solved(lower: Array, right: Array) -> Array:
    from scipy.linalg.lapack import dpbsv  # slow to import

    return dpbsv(lower, right, lower=1)[1]


def solved_on_face(lower: Array, right: Array, column: Array, l1: float) -> Array:
    """Minimise a H a - 2 right a + l1 |a|_1^2 with the zeros, signs and ties of `column`.

    Each run of equal entries has one unknown, and the system for those is banded too.
    """
    length, rounding = len(column), TIED * np.abs(column).max()
    column = np.where(np.abs(column) > rounding, column, 0)
    is_step = (np.abs(np.diff(column)) > rounding) | np.diff(column == 0)
    runs = np.concatenate([[0], np.cumsum(is_step)])
    count, free = runs[-1] + 1, column != 0
    pooled = np.zeros(3 * count)
    for offset, band in enumerate(lower):
        first, apart = runs[: length - offset], runs[offset:] - runs[: length - offset]
        entries = band[: length - offset] * (free[offset:] & free[: length - offset])
        twice = 1 + (apart == 0) * (offset > 0)  # both triangles land on the diagonal
        pooled += np.bincount(apart * count + first, entries * twice, 3 * count)
    pooled[runs[~free]] = 1
    signs = np.bincount(runs, np.sign(column))
    sides = np.column_stack([np.bincount(runs, right * free), signs])
    plain, pull = solved(pooled.reshape(3, count), sides).T
    # With the signs s fixed, the L1 term is l1 (s a)^2: Sherman and Morrison's formula.
    return (plain - pull * (l1 * (signs @ plain) / (1 + l1 * (signs @ pull))))[runs]
