"""Stopping rules. Each looks at the latest sweeps of a phase, oldest first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from parcpd.solve.state import Stop, Sweep
from parcpd.solve.sweep import Problem

Rule = Callable[[Problem, Sequence[Sweep]], Stop | None]

MEMORY = 256  # the most sweeps that a rule sees
PATIENCE = 3
FAILED_TRIALS = 24  # this many in a row mean that no step lowers the error
EXACT = Stop("converged: the fit is exact to rounding", converged=True)


def error_settled(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """The last PATIENCE sweeps that were kept lowered the error by at most tol of it, per sweep."""
    errors = [record.rel_error for record in recent[-FAILED_TRIALS:] if not record.discarded]
    if problem.tol == 0:
        return None
    if is_exact(problem, recent[-1].rel_error):
        return EXACT
    if not errors or gain(errors, PATIENCE) <= PATIENCE * problem.tol:
        return Stop("converged: the error stopped falling", converged=True)
    return None


def after(sweeps: int) -> Rule:
    """Ends a phase of a fixed length, or sooner if the fit is exact."""

    def rule(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
        done = len(recent) >= sweeps or is_exact(problem, recent[-1].rel_error)
        return Stop(f"made {len(recent)} sweeps") if done else None

    return rule


def factors_settled(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """No unit column moved by more than tol, or rounding keeps them from moving less."""
    errors = [record.rel_error for record in recent[-4 * PATIENCE :]]
    changes = [record.change or 0.0 for record in recent[-4 * PATIENCE :]]
    near_rounding = math.sqrt(problem.target.eps)
    if problem.tol == 0:
        return None
    if is_exact(problem, errors[-1]) or (
        errors[-1] < near_rounding and gain(errors, PATIENCE) <= 0
    ):
        return EXACT
    if changes[-1] <= problem.tol or (changes[-1] < near_rounding and gain(changes, PATIENCE) <= 0):
        return Stop("converged: the factors stopped changing", converged=True)
    return None


def is_exact(problem: Problem, error: float) -> bool:
    return error <= max(1e-15, problem.target.eps / 2)


def gain(values: Sequence[float], sweeps: int) -> float:
    """By what fraction the last `sweeps` values lowered the least one so far."""
    if len(values) <= sweeps:
        return math.inf
    before = min(values[:-sweeps])
    return 1 - min(values[-sweeps:]) / before if before else 0.0
