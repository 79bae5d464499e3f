"""Penalties: each factor has one, which says what it may be and what it costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels.nonnegative.descent import descend
from parcpd.solve.rows import solve_rows, times
from parcpd.terms.least_squares import System

VANISHED = 1e-50  # the weight of a column that a constraint has taken all of
LEAST_SHARE = 1e-8  # of a row's largest entry; a smaller one may drop to zero at once


class Penalty(Protocol):
    @property
    def constraint(self) -> Penalty:
        """The part of it that a factor must satisfy exactly."""

    @property
    def relaxed(self) -> Penalty:
        """The part of its constraint that each row meets alone."""

    @property
    def couples_rows(self) -> bool:
        """Then `solve` gets all the rows, and not only this process's share."""

    @property
    def fixed(self) -> bool:
        """Whether the factor stays as it was given."""

    @property
    def signed(self) -> bool:
        """Whether a column may change its sign."""

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        """The new rows, times their weights, given the `present` unit columns and `weights`."""

    def value(self, weights: Array) -> float:
        """What it adds to the squared relative error."""

    def column_costs(self, A: Array) -> Array:
        """What else each of the whole factor's columns adds, per unit of its squared weight."""

    def log_slopes(self, weights: Array) -> Array:
        """The derivative of the value in the logarithm of each weight."""

    def project(self, A: Array) -> Array:
        """The nearest factor that satisfies the constraint."""


class Free:
    """No penalty. A constraint overrides the methods in which it differs."""

    couples_rows, fixed, signed = False, False, True

    @property
    def constraint(self) -> Penalty:
        return self

    @property
    def relaxed(self) -> Penalty:
        return self

    def column_costs(self, A: Array) -> Array:
        return np.zeros(A.shape[1])

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        return solve_rows(system.Z, system.M, system.is_spare)

    def value(self, weights: Array) -> float:
        return 0.0

    def log_slopes(self, weights: Array) -> Array:
        return np.zeros_like(weights)

    def project(self, A: Array) -> Array:
        return A


@dataclass(frozen=True)
class Fixed(Free):
    shaped: Penalty | None = None  # what the factor's columns still cost

    fixed, signed = True, False

    @property
    def couples_rows(self) -> bool:  # type: ignore[override]
        return self.shaped is not None

    @property
    def constraint(self) -> Penalty:
        return self if self.shaped is None else Fixed()

    @property
    def relaxed(self) -> Penalty:
        return Fixed()

    def column_costs(self, A: Array) -> Array:
        return (self.shaped or FREE).column_costs(A)


class NonNegative(Free):
    signed = False

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        Z, M, present = system.Z, system.M, present * weights
        if system.kept_share:
            floor = lowest(present, system.kept_share)
            return floor + descend(Z, M - times(floor, Z), present - floor)
        if not system.symmetric:  # no objective stands behind it, and descent would diverge
            if Z.ndim == 2:
                return self.project(solve_rows(Z, M))
            # A row with few observations has large entries that cancel, which clipping would
            # undo. So minimise |a @ Z - m|^2 instead.
            Z, M = Z @ Z.mT, times(M, Z.mT)
        return descend(Z, M, present)

    def project(self, A: Array) -> Array:
        return np.maximum(A, 0)


@dataclass(frozen=True)
class Ridge:
    """`strength` times the factor's squared norm, with the weights spread evenly over the modes."""

    inner: Penalty
    strength: float  # for the tensor divided by its norm
    order: int
    held_weights: Array | None = None  # where the other modes keep their shares of these

    @property
    def constraint(self) -> Penalty:
        return self.inner.constraint

    @property
    def relaxed(self) -> Penalty:
        return self.inner.relaxed

    @property
    def couples_rows(self) -> bool:
        return self.inner.couples_rows

    @property
    def fixed(self) -> bool:
        return self.inner.fixed

    @property
    def signed(self) -> bool:
        return self.inner.signed

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        """Solve for B, the penalised factor, while the other modes hold the rest of the weights.

        With A = B * rest, the equations are B (Z * outer(rest, rest) + strength I) = M * rest.
        """
        spread = weights if self.held_weights is None else self.held_weights
        if self.couples_rows:  # the columns' costs are those of A
            Z = system.Z + np.diag(self.diagonal(spread))
            return self.inner.solve(system._replace(Z=Z), weights, present)
        own, rest = spread ** (1 / self.order), spread ** (1 - 1 / self.order)
        if self.held_weights is not None:
            own = np.divide(weights, rest, out=np.zeros_like(rest), where=rest > 0)
        Z = system.Z * np.outer(rest, rest) + self.strength * np.eye(len(weights))
        return self.inner.solve(system._replace(Z=Z, M=system.M * rest), own, present) * rest

    def diagonal(self, weights: Array) -> Array:
        """What it adds to the diagonal of Z, in the equations for A."""
        return self.strength * np.maximum(weights, 1e-30) ** (2 / self.order - 2)

    def value(self, weights: Array) -> float:
        if self.held_weights is not None:  # only the free factor's part varies
            return 0.0 if self.fixed else float(self.diagonal(self.held_weights) @ weights**2)
        return self.strength * float((weights ** (2 / self.order)).sum())

    def log_slopes(self, weights: Array) -> Array:
        return self.strength * 2 / self.order * weights ** (2 / self.order)

    def project(self, A: Array) -> Array:
        return self.inner.project(A)

    def column_costs(self, A: Array) -> Array:
        return self.inner.column_costs(A)


def lowest(present: Array, kept_share: float) -> Array:
    """How far the entries of a non-negative factor may fall in one step."""
    return kept_share * present * (present > LEAST_SHARE * present.max(axis=1, keepdims=True))


def ridge_that_removes(weight: float, order: int) -> float:
    """The strength above which a lone component of this weight is better left out.

    Shrunk to t, it saves 2 w t - t^2 of the squared error and costs strength * N * t^a, where
    a = 2 / N. The ratio of the two peaks at t = 2 w (1 - a) / (2 - a).
    """
    a = 2 / order
    t = 2 * weight * (1 - a) / (2 - a)
    return t ** (1 - a) * (2 * weight - t) / order


FREE = Free()
