"""Row solvers: each solves A @ Z = M for one mode. Z is one matrix, or one for each row."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.kernels.descent import descend
from parcpd.model import Array
from parcpd.stopwatch import counts_as

INVERSE_IS_ACCURATE, SINGULAR = 1e2, 1e13  # condition numbers
ROW_SHIFT = 1e-9
ENTRIES_AT_ONCE = 1 << 17  # of the rows' own systems


@dataclass(frozen=True)
class Constraints:
    nonnegative: tuple[int, ...] = ()
    fixed: tuple[int, ...] = ()
    ridge: float = 0  # for the tensor divided by its norm

    def penalty(self, weights: Array, order: int) -> float:
        """Ridge times the factors' squared norms, with the weights spread evenly over them."""
        return self.ridge and self.ridge * order * float((weights ** (2 / order)).sum())

    @counts_as("solves")
    def solve(self, mode: int, order: int, Z: Array, M: Array, weights: Array, A: Array) -> Array:
        """The new factor with its weights, given the present `weights` and unit columns `A`."""
        if Z.ndim == 3 and len(Z) > (step := max(1, ENTRIES_AT_ONCE // len(weights) ** 2)):
            parts = (slice(start, start + step) for start in range(0, len(Z), step))
            solved = [self.solve(mode, order, Z[i], M[i], weights, A[i]) for i in parts]
            return np.concatenate(solved)
        others = None
        if self.ridge:  # solve for the evenly scaled factor, which is the one penalised
            others, weights = weights ** (1 - 1 / order), weights ** (1 / order)
            Z = Z * others * others[:, None] + self.ridge * np.eye(len(weights))
            M = M * others
        new = solve_nonnegative(Z, M, A * weights) if mode in self.nonnegative else solve_rows(Z, M)
        return new if others is None else new * others


def solve_rows(Z: Array, M: Array) -> Array:
    """The solution, or the least-norm one if Z is singular."""
    inverse, accurate = _inverse(Z) if Z.ndim == 2 else (_shifted_inverses(Z), False)
    A = times(M, inverse)
    if not accurate:
        # A product with the inverse is several times faster than LU, and as good once refined.
        A += times(M - times(A, Z), inverse)
    return A


def solve_nonnegative(Z: Array, M: Array, present: Array) -> Array:
    if Z.ndim == 3 and not np.array_equal(Z, Z.mT):
        # AMDM with gaps has no objective for each row, and descent would diverge.
        return np.maximum(solve_rows(Z, M), 0)
    return descend(Z, M, present)


def times(A: Array, Z: Array) -> Array:
    return A.dot(Z) if Z.ndim == 2 else (A[:, None, :] @ Z)[:, 0]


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
