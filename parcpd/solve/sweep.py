"""The one sweep loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from parcpd.model import Array
from parcpd.solve.metrics import Metric
from parcpd.solve.rows import Constraints
from parcpd.solve.state import State
from parcpd.stopwatch import counts_as
from parcpd.tensor.target import Probe, Target

HISTORY_PRECISION = 1e-4  # the least relative accuracy of an error in the history


@dataclass(frozen=True)
class Problem:
    target: Target
    tol: float
    constraints: Constraints = field(default_factory=Constraints)
    floor: float = 0  # where the target is a core: the error that compression has already made

    @cached_property
    def modes(self) -> list[int]:
        return [k for k in range(self.target.tensor.ndim) if k not in self.constraints.fixed]

    def loss(self, error: float, weights: Array) -> float:
        """What least-squares methods lower, on the scale of the relative error."""
        penalty = self.constraints.penalty(weights, len(self.target.layout.shape))
        return math.hypot(error, self.floor, math.sqrt(penalty))


def sweep(
    problem: Problem, weights: Array, start: Sequence[Probe], metric: Metric
) -> tuple[Array, tuple[Probe, ...]]:
    """Update each mode n in turn by solving

    A_n (elementwise product of Z_k) = X_(n) (Khatri-Rao product of L_k),  over k != n.
    """
    target, layout = problem.target, problem.target.layout
    probes = list(start)
    for n in problem.modes:
        Z, M = target.normal_equations(n, probes)
        present = layout.share_of(n, probes[n].A)
        A = problem.constraints.solve(n, len(probes), Z, M, weights, present)
        weights, A, gram = normalise(target, n, layout.joined(n, A), probes[n].A)
        probes[n] = metric.probe(target, n, A, gram)
    return weights, tuple(probes)


@counts_as("solves")
def normalise(target: Target, mode: int, A: Array, previous: Array) -> tuple[Array, Array, Array]:
    """A's column norms, unit columns and their Gram matrix.

    A column that has vanished takes the sizes of its `previous` entries, so that it can return.
    """
    gram = target.layout.inner(mode, A, A)
    weights = norms = np.sqrt(gram.diagonal())
    if min(norms.tolist()) < 1e-100:
        vanished = norms < 1e-100
        A = np.where(vanished, np.abs(previous), A)
        gram = target.layout.inner(mode, A, A)
        weights, norms = np.where(vanished, 0, norms), np.sqrt(gram.diagonal())
    return weights, A / norms, gram / np.multiply.outer(norms, norms)


def make_probes(target: Target, factors: Sequence[Array], metric: Metric) -> tuple[Probe, ...]:
    grams = (target.layout.inner(mode, A, A) for mode, A in enumerate(factors))
    return tuple(metric.probe(target, k, factors[k], gram) for k, gram in enumerate(grams))


def assess(problem: Problem, weights: Array, probes: tuple[Probe, ...], before: float) -> State:
    """The state after a sweep. Its error takes a pass only where the estimate is too coarse.

    That is where it would blur both the step from the error `before` and the tolerance.
    """
    target, factors = problem.target, tuple(probe.A for probe in probes)
    weights = target.layout.group.copy_root(weights)  # rules branch on them
    error, uncertainty = target.estimate(weights, probes, problem.modes[-1])
    resolution = max(abs(before - error), (problem.tol or math.inf) * error) / 10
    if not uncertainty <= min(HISTORY_PRECISION * error, resolution):
        error, uncertainty = target.error(weights, factors), 0
    return State(weights, factors, error, problem.loss(error, weights), uncertainty, probes=probes)


def largest_change(target: Target, old: Sequence[Array], new: Sequence[Array]) -> float:
    """The farthest that any unit column moved."""
    squares = [
        ((a - b) ** 2).sum(axis=0) / slab.size
        for a, b, slab in zip(old, new, target.layout.slabs, strict=True)
    ]
    return math.sqrt(target.layout.group.sum(squares).max())
