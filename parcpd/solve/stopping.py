"""Stopping rules. Each looks at the latest sweeps of a phase, oldest first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from parcpd.solve.problem import Problem
from parcpd.solve.state import Stop, Sweep

Rule = Callable[[Problem, Sequence[Sweep]], Stop | None]

PATIENCE = 3
FAILED_TRIALS = 24  # this many in a row mean that no step lowers the error
LONGEST_WARM_UP = 50

EXACT = Stop("converged: the fit is exact to rounding", converged=True)
SETTLED = Stop("converged: the error stopped falling", converged=True)
HANDED_OVER = Stop("ready for the next phase")
SET_ASIDE = Stop("set aside, to be compared with the other starts")
DEGENERATE = Stop(
    "stopped: components are diverging while the error has all but stopped falling, so the model "
    "is degenerate; try a lower rank, ridge or non-negativity"
)


def error_settled(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """The last PATIENCE sweeps that were kept lowered the error by at most tol of it, per sweep."""
    if problem.tol == 0:
        return None
    if is_exact(problem, remainder(problem, recent[-1])):
        return EXACT
    kept = [record for record in recent[-FAILED_TRIALS:] if not record.discarded]
    losses = [problem.bounded(record.loss, record.size) for record in kept]
    is_stuck = not losses and len(recent) >= FAILED_TRIALS
    return SETTLED if is_stuck or gain(losses, PATIENCE) <= PATIENCE * problem.tol else None


def factors_settled(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """No unit column moved by more than tol, or rounding keeps them from moving less."""
    errors = [record.rel_error for record in recent[-4 * PATIENCE :]]
    changes = [record.change or 0.0 for record in recent[-4 * PATIENCE :]]

    def stalled(values: list[float]) -> bool:
        return values[-1] < math.sqrt(problem.term.eps) and gain(values, PATIENCE) <= 0

    if problem.tol == 0:
        return None
    if is_exact(problem, errors[-1]):
        return EXACT
    if stalled(errors):
        return SETTLED
    if changes[-1] <= problem.tol or stalled(changes):
        return Stop("converged: the factors stopped changing", converged=True)
    return None


def after(sweeps: int) -> Rule:
    """Ends a phase of a fixed length, or sooner if the fit is exact."""

    def rule(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
        done = len(recent) >= sweeps or is_exact(problem, recent[-1].rel_error)
        return HANDED_OVER if done else None

    return rule


def warmed_up(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """The components have found their directions, or the penalty's own sweeps would run short."""
    errors = [record.rel_error for record in recent]
    longest = min(LONGEST_WARM_UP, problem.max_sweeps // 2)
    done = len(recent) >= longest or gain(errors, 10) < 0.01 or errors[-1] < 1e-6
    return HANDED_OVER if done else None


def remainder(problem: Problem, record: Sweep) -> float:
    """What more sweeps could remove at most. Under a penalty, a small error is not enough."""
    return record.loss if problem.is_penalised else record.rel_error


def is_exact(problem: Problem, error: float, slack: float = 1) -> bool:
    return error <= max(1e-15 * slack, problem.term.eps / 2)


def gain(values: Sequence[float], sweeps: int) -> float:
    """By what fraction the last `sweeps` values lowered the least one so far."""
    if len(values) <= sweeps:
        return math.inf
    before = min(values[:-sweeps])
    return 1 - min(values[-sweeps:]) / before if before else 0.0
