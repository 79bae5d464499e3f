"""When each phase of `auto` ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from parcpd.search.budget import Budget
from parcpd.search.policy import POLICY
from parcpd.solve.problem import Problem
from parcpd.solve.state import Stop, Sweep
from parcpd.solve.stopping import (
    DEGENERATE,
    EXACT,
    HANDED_OVER,
    SET_ASIDE,
    SETTLED,
    Rule,
    error_settled,
    gain,
    is_exact,
    remainder,
)

LITTLE_GAIN = Stop("stopped: more sweeps would gain little; a higher effort goes on")
SHORTEST_PLATEAU = 20  # sweeps; in fewer, a pause between two descents passes for the end
# Diverging weights grow as a power of the sweeps, so by a steady factor as those double. Between
# these two factors the error may be still, but it is too soon to say that a best model exists.
SETTLED_GROWTH, DIVERGING_GROWTH = 1.002, 1.1
CORE_PHASE = "core"  # of the sweep that stands for the compression and the search of a core
STRICT_TOL = 1e-9
LONGEST_VIEW = 1000  # sweeps; gains are judged within the latest so many


def amdm_has_done_its_part(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """It has settled, or ten sweeps gained under 5%. Leaving sooner loses exact fits."""
    errors, last = [record.rel_error for record in recent], recent[-1]
    if is_exact(problem, last.rel_error, POLICY.exact_slack):
        return _exact(problem, last) or HANDED_OVER
    steady = len(errors) > 1 and abs(errors[-1] - errors[-2]) < 0.01 * errors[-2]
    settled = steady and (last.change or 0) < 0.1
    return HANDED_OVER if settled or gain(errors, 10) < 0.05 else None


@dataclass(frozen=True)
class Rules:
    budget: Budget

    def bound_at(self, first: float, problem: Problem, number: int) -> float:
        """In that sweep of annealing. It falls geometrically from `first` to the problem's own."""
        done = min(1, number / self.budget.anneal(problem))
        return first ** (1 - done) * problem.bound**done

    def annealed(self, problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
        """The bound has come down, or it holds nothing back and need not come down slowly."""
        if len(recent) >= self.budget.anneal(problem):
            return HANDED_OVER
        losses = [record.loss for record in recent[-5:]]
        is_still = len(losses) == 5 and max(losses) <= (1 + POLICY.annealed_gain) * min(losses)
        is_early = len(recent) < self.budget.anneal(problem) / 2
        return _exact(problem, recent[-1]) or (HANDED_OVER if is_still and is_early else None)

    def screened(self, problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
        """Near enough to its end for starts to be compared."""
        if problem.tol == 0:
            return HANDED_OVER if problem.bound else None
        stop = self.finished(problem, recent)
        if stop == EXACT or (stop and stop.converged and not problem.bound):
            return stop
        slow = len(recent) >= SHORTEST_PLATEAU and _gain(
            problem, recent, 0.5
        ) <= POLICY.screening_gain * _room(problem, recent)
        return HANDED_OVER if stop or slow else None

    def within_screening(self, rule: Rule) -> Rule:
        """`rule`, for a start that must also leave time for the others."""

        def limited(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
            is_late = recent[-1].sweep >= self.budget.screen(problem) and problem.tol
            return rule(problem, recent) or (SET_ASIDE if is_late else None)

        return limited

    def finished(self, problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
        """The longer a phase has run, the longer a plateau must be to end it."""
        if problem.tol == 0:
            return None
        if stop := _exact(problem, recent[-1]):
            return stop
        if not problem.bound and cancels(problem, recent[-1].size):
            # Divergence gains slowly, so under a loose tol it would pass for convergence.
            problem = replace(problem, tol=min(problem.tol, max(STRICT_TOL, problem.term.eps)))
        count, half = len(recent), _gain(problem, recent, 0.5)
        out_of_patience = count >= self.budget.patience(problem)
        growth = _growth(problem, recent)
        if growth > DIVERGING_GROWTH and count >= 2.5 * SHORTEST_PLATEAU:
            if half <= POLICY.diverging_gain:
                return DEGENERATE
        elif growth <= SETTLED_GROWTH and not _gains_are_rising(problem, recent):
            is_long = count >= SHORTEST_PLATEAU or out_of_patience
            if is_long and half <= POLICY.settled_gain * problem.tol * _room(problem, recent):
                return SETTLED
            if stop := error_settled(problem, recent):
                return stop
        return (
            LITTLE_GAIN
            if out_of_patience and half <= POLICY.little_gain * _room(problem, recent)
            else None
        )

    def polished(self, otherwise: Rule) -> Rule:
        """After a converged core only fast corrections remain, so collapsing gains end the fit."""

        def rule(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
            if len(recent) >= 2 and not recent[-1].discarded and problem.tol:
                losses = [problem.bounded(r.loss, r.size) for r in recent[-3:]]
                last, previous = losses[-2] - losses[-1], losses[0] - losses[-2] or math.inf
                little = POLICY.collapsed_gain
                if recent[-2].phase == CORE_PHASE:  # whose error is only an estimate
                    last, little = abs(last), POLICY.settled_gain
                if last < min(little * problem.tol * losses[-1], previous / 10):
                    return _exact(problem, recent[-1]) or SETTLED
            return otherwise(problem, recent[recent[0].phase == CORE_PHASE :])

        return rule


def cancels(problem: Problem, size: float) -> bool:
    """Whether weights of this norm mean that components cancel, and might do so without end."""
    if problem.is_penalised or (problem.is_free_matrix and problem.term.missing is None):
        return False  # a best model exists
    return size * math.sqrt(problem.observed_share) > POLICY.cancelling_size


def _room(problem: Problem, recent: Sequence[Sweep]) -> float:
    """A sparse tensor's model may explain so little that gains must count against that."""
    error = recent[-1].loss
    is_little = problem.term.tensor.storage == "sparse" and 0.5 < error**2 < 1
    return (1 / error**2 - 1) if is_little else 1


def _exact(problem: Problem, last: Sweep) -> Stop | None:
    is_done = problem.tol and is_exact(problem, remainder(problem, last), POLICY.exact_slack)
    return EXACT if is_done else None


def _growth(problem: Problem, recent: Sequence[Sweep]) -> float:
    """By what factor the latest half of the sweeps enlarged components that are free to diverge."""
    size = recent[-1].size
    if problem.bound or not cancels(problem, size):
        return 1
    return size / (recent[-1 - min(len(recent), LONGEST_VIEW) // 2].size or size)


def _gain(problem: Problem, recent: Sequence[Sweep], share: float) -> float:
    """By what fraction that share of the sweeps, the latest, lowered the objective."""
    count = min(len(recent), LONGEST_VIEW)
    before, last = recent[-1 - int(count * share)], recent[-1]
    if before is last:
        return math.inf
    return 1 - problem.bounded(last.loss, last.size) / (
        problem.bounded(before.loss, before.size) or 1
    )


def _gains_are_rising(problem: Problem, recent: Sequence[Sweep]) -> bool:
    """The last quarter of the sweeps gained more than the one before, as on leaving a saddle."""
    quarter = _gain(problem, recent, 0.25)
    above_rounding = quarter > 1e3 * problem.term.eps / max(recent[-1].loss, 1e-300)
    return len(recent) >= 8 and above_rounding and quarter > _gain(problem, recent, 0.5) / 2
