"""The one sweep loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parcpd.base.devices import to_host
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.kernels import tall
from parcpd.parallel.grid import Grid
from parcpd.solve.metrics import EUCLIDEAN, Metric
from parcpd.solve.penalties import FREE, Penalty
from parcpd.solve.problem import Problem
from parcpd.solve.rows import times
from parcpd.solve.state import State
from parcpd.terms.least_squares import LeastSquares, Probe, System

HISTORY_PRECISION = 1e-4  # the least relative accuracy of an error in the history
FLAT_DAMPING = 0.01  # of the usual curvature, for where a loss has none
ENTRIES_AT_ONCE = 1 << 17  # of the rows' own systems, whose solves make copies of them


def sweep(
    problem: Problem,
    weights: Array,
    start: Sequence[Probe],
    metric: Metric,
    shift: float = 0,
    damping: float = 0,
) -> tuple[Array, tuple[Probe, ...]]:
    """Update each mode n in turn by solving

    A_n (elementwise product of Z_k) = X_(n) (Khatri-Rao product of L_k),  over k != n,

    with `shift` added to the diagonal of the product. `damping` shortens each step.
    """
    term, layout = problem.term, problem.term.layout
    is_plain = metric is EUCLIDEAN and problem.is_free and not damping
    if is_plain and (swept := term.plain_sweep(start, shift)):
        return swept
    probes = list(start)
    for n in problem.modes:
        penalty, present = problem.penalties[n], probes[n].A
        system = term.system(n, probes, weights)
        # What the other modes' columns cost grows with this one's weights, as a ridge does.
        costs = [problem.column_costs(k, probes[k].A) for k in problem.costly_modes if k != n]
        if shift or costs:
            system = system.by_row()
            diagonal = np.diag(sum(costs, np.full(len(weights), shift)))
            system = system._replace(Z=system.Z + diagonal)
        if damping:
            system = _damped(system, layout.share_of(n, present) * weights, damping)
        if penalty.couples_rows:
            A = _solve_together(layout, n, penalty, system.by_row(), weights, present)
        else:
            A = layout.allgather_rows(
                n, _solve(penalty, system, weights, layout.share_of(n, present))
            )
        weights, A, gram = normalise(layout, n, A, present)
        probes[n] = metric.probe(term, n, A, gram)
    return weights, tuple(probes)


def _damped(system: System, present: Array, damping: float) -> System:
    """Levenberg and Marquardt's: more curvature, about the `present` rows."""
    extra = damping * (system.Z + FLAT_DAMPING * np.eye(present.shape[1]))
    return system._replace(Z=system.Z + extra, M=system.M + times(present, extra))


@counts_as("solves")
def _solve(penalty: Penalty, system: System, weights: Array, present: Array) -> Array:
    if penalty is not FREE:  # only the plain solve is made on a GPU, or in float32
        M, present = (to_host(A).astype(float, copy=False) for A in (system.M, present))
        system = system._replace(M=M)
    if penalty.constraint is not penalty:
        system = system.by_row()
    Z, M, step = system.Z, system.M, max(1, ENTRIES_AT_ONCE // len(weights) ** 2)
    if Z.ndim == 2 or len(Z) <= step:
        return penalty.solve(system, weights, present)
    parts = (slice(start, start + step) for start in range(0, len(Z), step))
    return np.concatenate(
        [penalty.solve(system._replace(Z=Z[i], M=M[i]), weights, present[i]) for i in parts]
    )


@counts_as("solves")
def _solve_together(
    layout: Grid, mode: int, penalty: Penalty, system: System, weights: Array, present: Array
) -> Array:
    """Process 0 solves for all the rows, since rounding could decide where a peak goes."""

    def whole(share: Array) -> Array:
        rows = layout.allgather_rows(mode, share.reshape(len(share), math.prod(share.shape[1:])))
        return layout.all_rows(mode, rows).reshape(-1, *share.shape[1:])

    Z = system.Z if system.Z.ndim == 2 else whole(system.Z)
    system, present = system._replace(Z=Z, M=whole(system.M)), layout.all_rows(mode, present)
    A = layout.group.from_root(lambda: penalty.solve(system, weights, present))
    return A[layout.box[mode]]


@counts_as("solves")
def normalise(layout: Grid, mode: int, A: Array, previous: Array) -> tuple[Array, Array, Array]:
    """A's column norms, unit columns and their Gram matrix.

    A column that has vanished takes the sizes of its `previous` entries, so that it can return.
    A may be overwritten.
    """
    gram = layout.inner(mode, A, A)
    weights = norms = np.sqrt(gram.diagonal())
    if min(norms.tolist()) < 1e-100:
        vanished = norms < 1e-100
        A = np.where(vanished, np.abs(to_host(previous)), to_host(A))
        gram = layout.inner(mode, A, A)
        weights, norms = np.where(vanished, 0, norms), np.sqrt(gram.diagonal())
    return weights, tall.scaled_columns(A, norms), gram / np.multiply.outer(norms, norms)


def make_probes(
    term: LeastSquares, factors: Sequence[Array], metric: Metric, known: Sequence[Probe] = ()
) -> tuple[Probe, ...]:
    """Those `known` serve again where they are of the same factors."""
    return tuple(
        known[k]
        if known and known[k].A is A
        else metric.probe(term, k, A, term.layout.inner(k, A, A))
        for k, A in enumerate(factors)
    )


def assess(problem: Problem, weights: Array, probes: tuple[Probe, ...], before: float) -> State:
    """The state after a sweep. Its error takes a pass only where the estimate is too coarse.

    That is where it would blur both the step from the error `before` and the tolerance.
    """
    term, factors = problem.term, tuple(to_host(probe.A) for probe in probes)
    weights = term.layout.group.broadcast_array(weights)  # rules branch on them
    error, uncertainty = term.estimate(weights, probes, problem.modes[-1])
    resolution = max(abs(before - error), (problem.tol or math.inf) * error) / 10
    needed = HISTORY_PRECISION * error
    if problem.is_surrogate and error:  # only the loss matters, which moves less than the error
        needed *= 1 + (problem.floor / error) ** 2
    if not uncertainty <= (needed if term.is_rough else min(needed, resolution)):
        error, uncertainty = term.error(weights, factors), 0
    loss = problem.loss(error, weights, factors)
    return State(weights, factors, error, loss, uncertainty, probes=probes)


def assessed(problem: Problem, state: State) -> State:
    """With its true error and loss, from a pass."""
    error = problem.term.error(state.weights, state.factors)
    loss = problem.loss(error, state.weights, state.factors)
    return replace(state, error=error, loss=loss, uncertainty=0)


def largest_change(layout: Grid, old: Sequence[Array], new: Sequence[Array]) -> float:
    """The farthest that any unit column moved."""
    moves = (
        layout.share_of(k, a) - layout.share_of(k, b)
        for k, (a, b) in enumerate(zip(old, new, strict=True))
    )
    return math.sqrt(layout.group.sum([np.einsum("ir,ir->r", d, d) for d in moves]).max())
