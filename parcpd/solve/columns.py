"""Constraints and penalties on the shape of each column, solved for one column at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.solve import smoothing
from parcpd.solve.penalties import FREE, VANISHED, Free, NonNegative, Penalty, lowest
from parcpd.solve.unimodal import unimodal
from parcpd.terms.least_squares import System

ROUNDS = 2  # over the columns; with momentum, more gain less than they cost
FACE_STEPS = 1, 1 / 4, 1 / 16
MOST_PROJECTIONS = 200  # by turns, for constraints that undo each other


@dataclass(frozen=True)
class Shaped(Free):
    """Column a, times its weight, costs smooth |D a|^2 + l1 |a|_1^2 / len(a).

    Both grow as the square of the weight, as the error does, so their strengths have no unit.
    """

    nonnegative: bool = False
    unimodal: bool = False
    own: tuple[Callable[[Array], Array], ...] = ()  # each gives the nearest column that it allows
    smooth: float = 0
    l1: float = 0

    couples_rows = True

    @property
    def signed(self) -> bool:  # type: ignore[override]
        return not (self.nonnegative or self.unimodal or self.own)

    @property
    def constraint(self) -> Penalty:
        if not (self.unimodal or self.own):
            return self.relaxed
        return replace(self, smooth=0, l1=0) if self.smooth or self.l1 else self

    @property
    def relaxed(self) -> Penalty:
        return NonNegative() if self.nonnegative else FREE

    def column_costs(self, A: Array) -> Array:
        roughness = np.square(np.diff(A, 2, axis=0)).sum(axis=0) if self.smooth else 0
        return self.smooth * roughness + self.l1 / len(A) * np.abs(A).sum(axis=0) ** 2

    def project(self, A: Array) -> Array:
        return np.column_stack([self._allowed(column, np.ones(len(A))) for column in A.T])

    def solve(self, system: System, weights: Array, present: Array) -> Array:
        """With the other columns held, a column's equations are one parabola for each entry."""
        Z, M = system.Z, system.M
        directions = self.project(present)
        A = directions * weights
        floor = lowest(A, system.kept_share) if system.kept_share and not self.l1 else None
        for _ in range(ROUNDS if len(weights) > 1 else 1):
            for r in range(len(weights)):
                z = np.broadcast_to(Z[..., r, r], len(A))
                # A user's projection knows no weights, so all entries take the largest.
                z = np.maximum(z, z.max() * (1 if self.own else 1e-10) + 1e-200)
                target = A[:, r] + (M[:, r] - np.vecdot(Z[..., r, :], A)) / z
                column = self._lowered(z, target, A[:, r])
                if floor is not None and (column < floor[:, r]).any():
                    column = self._allowed(np.maximum(column, floor[:, r]), z)
                A[:, r] = column
        # A column that has vanished keeps a direction that is allowed, so that it can return.
        return np.where(np.abs(A).max(axis=0) > VANISHED, A, VANISHED * directions)

    def _lowered(self, z: Array, target: Array, column: Array) -> Array:
        """A column with a lower sum of z (a - target)^2 and its cost, or else `column`."""

        def total(a: Array) -> float:
            return z @ np.square(a - target) + float(self.column_costs(a))

        if not self.smooth:
            return min(self._nearest(z, target), column, key=total)
        lower = smoothing.bands(z, self.smooth)
        free = smoothing.solved(lower, z * target)
        if self.signed and not self.l1:
            return free
        # A short step finds which entries are zero or tied, and a solve then goes all the way.
        column = min(self._allowed(free, z), column, key=total)
        slopes = z * (column - target) + self.smooth * smoothing.roughness_slopes(column)
        bound = z + smoothing.LARGEST_EIGENVALUE * self.smooth
        bound = np.full_like(z, bound.max()) if self.own else bound
        column = min(self._nearest(bound, column - slopes / bound), column, key=total)
        goal = smoothing.solved_on_face(lower, z * target, column, self.l1 / len(z))
        for step in FACE_STEPS:
            trial = column + step * (goal - column)
            trial = self._allowed(np.where(trial * column < 0, 0, trial) if self.l1 else trial, z)
            if total(trial) <= total(column):
                return trial
        return column

    def _nearest(self, z: Array, target: Array) -> Array:
        if self.l1:
            sizes = target if self.nonnegative else np.abs(target)
            shrunk = sizes - _threshold(z, sizes, self.l1 / len(z)) / z
            target = shrunk if self.nonnegative else np.sign(target) * np.maximum(shrunk, 0)
        return self._allowed(target, z)

    def _allowed(self, column: Array, z: Array) -> Array:
        is_combined = self.own and len(self.own) + self.unimodal + self.nonnegative > 1
        for _ in range(MOST_PROJECTIONS):
            before = column
            for project in self.own:
                column = project(column)
            after_own = column
            if self.unimodal:
                column = unimodal(column, z, self.nonnegative)
            elif self.nonnegative:
                column = np.maximum(column, 0)
            close = 1e-14 * np.abs(before).max()
            if not is_combined or all(
                np.abs(a - column).max() <= close for a in (before, after_own)
            ):
                return column
        raise InputError(
            "the constraints of a mode contradict each other: no column meets them all"
        )


def _threshold(z: Array, sizes: Array, strength: float) -> float:
    """The t for which a = max(sizes - t / z, 0) has t = strength * sum(a).

    Solving for it as if all the entries still above it stayed so can only raise it.
    """
    active, threshold = sizes > 0, 0.0
    while active.any():
        threshold = sizes[active].sum() / (1 / strength + (1 / z[active]).sum())
        if not (dropped := active & (sizes * z <= threshold)).any():
            break
        active &= ~dropped
    return threshold
