"""Factors whose columns are orthogonal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from parcpd.base.types import Array
from parcpd.solve.penalties import FREE, VANISHED, Free, NonNegative, Penalty
from parcpd.solve.rows import times
from parcpd.terms.least_squares import System

ROUNDS, MAJORISED_ROUNDS = 3, 30
LEAST_SHARE = 1e-8  # of the largest weight, so that a dead column's direction is still determined


class OrthogonalColumns(Free):
    couples_rows = True

    @property
    def relaxed(self) -> Penalty:
        return FREE

    def project(self, A: Array) -> Array:
        """The polar factor, which solves Procrustes's problem."""
        U, _, Vt = np.linalg.svd(A, full_matrices=False)
        return U @ Vt

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        """With A = Q diag(w) and Q.T Q = I, only Z's diagonal counts. Q and w are found by turns.

        Where each row has its own Z, a diagonal matrix above all of them takes their place.
        """
        Z, M = system.Z, system.M
        by_row = Z.ndim == 3
        diagonal = (np.abs(Z).sum(axis=2).max(axis=0) if by_row else Z.diagonal()) + 1e-200
        A = self.project(present) * weights
        for _ in range(MAJORISED_ROUNDS if by_row else ROUNDS):
            pull = A * diagonal + M - times(A, Z) if by_row else M
            Q = self.project(pull * np.maximum(weights, LEAST_SHARE * weights.max() + VANISHED))
            weights = np.maximum((Q * pull).sum(axis=0) / diagonal, VANISHED)
            A = Q * weights
        return A


@dataclass(frozen=True)
class DisjointColumns(Free):
    """Orthogonal and non-negative, so each row belongs to one column at most."""

    couples_rows, signed = True, False

    @property
    def relaxed(self) -> Penalty:
        return NonNegative()

    def project(self, A: Array) -> Array:
        return self.solve(System(np.eye(A.shape[1]), A), np.ones(A.shape[1]), A)

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        """Alone in its row, entry r is best at m_r / Z_rr, and gains m_r^2 / Z_rr."""
        diagonals = np.diagonal(system.Z, axis1=-2, axis2=-1) + 1e-200
        values = np.maximum(system.M, 0) / diagonals
        gains, rank = values * system.M, len(weights)
        rows, owners = np.arange(len(values)), gains.argmax(axis=1)
        for column in np.setdiff1d(np.arange(rank), owners):  # takes the row that is missed least
            can_spare = np.bincount(owners, minlength=rank)[owners] > 1
            losses = np.where(can_spare, gains[rows, owners] - gains[:, column], np.inf)
            owners[losses.argmin()] = column
        belongs = owners[:, None] == np.arange(rank)
        A = values * belongs
        return np.where(A.max(axis=0) > VANISHED, A, VANISHED * belongs)
