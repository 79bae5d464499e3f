"""Solving A @ Z = M for the rows of one factor. Z is one matrix, or one for each row."""

from __future__ import annotations

import math

import numpy as np

from parcpd.base.devices import beside
from parcpd.base.types import Array
from parcpd.kernels import tall
from parcpd.kernels.buffers import aligned_empty

INVERSE_IS_ACCURATE, SINGULAR = 1e2, 1e13  # condition numbers
ROW_SHIFT = 1e-9  # of the largest diagonal entry


def solve_rows(Z: Array, M: Array, may_overwrite: bool = False) -> Array:
    """The solution, or the least-norm one if Z is singular.

    Z is on the host, which inverts it while a GPU may still be computing M.
    """
    inverse, accurate = _inverse(Z) if Z.ndim == 2 else (_shifted_inverses(Z), False)
    if Z.ndim > 2 or not tall.is_tall(M):
        return _solved(Z, beside(M, inverse), M, accurate)
    out = M if may_overwrite else aligned_empty(M.shape, M.dtype)

    def solve(rows: slice) -> None:
        if accurate and not may_overwrite:
            np.matmul(M[rows], inverse, out=out[rows])
        else:
            out[rows] = _solved(Z, inverse, M[rows], accurate)

    tall.in_runs(solve, M)
    return out


def _solved(Z: Array, inverse: Array, M: Array, accurate: bool) -> Array:
    A = times(M, inverse)
    if not accurate:
        # A product with the inverse is several times faster than LU, and as good once refined.
        A += times(M - times(A, beside(M, Z)), inverse)
    return A


def times(A: Array, Z: Array) -> Array:
    """With three axes, A is a stack of matrices that each have one of Z's."""
    if Z.ndim == 2:
        return A.dot(Z)
    return A @ Z if A.ndim == 3 else (A[:, None, :] @ Z)[:, 0]


def _inverse(Z: Array) -> tuple[Array, bool]:
    try:
        inverse = np.linalg.inv(Z)
        condition = math.sqrt(float(np.vdot(inverse, inverse)) * float(np.vdot(Z, Z))) / len(Z)
    except np.linalg.LinAlgError:
        condition = np.inf
    if not condition < SINGULAR:
        inverse = np.linalg.pinv(Z, rcond=1 / SINGULAR)
    return inverse, condition <= INVERSE_IS_ACCURATE


def _shifted_inverses(Z: Array) -> Array:
    """Rows with too few observations are singular. Refinement removes the shift from the rest."""
    sizes = np.abs(np.einsum("irr->ir", Z)).max(axis=1) + 1e-100
    return np.linalg.inv(Z + ROW_SHIFT * sizes[:, None, None] * np.eye(Z.shape[1]))
