"""The stages that learn whether a best model exists, and bound the components where none does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from parcpd.search.candidates import Candidates
from parcpd.search.monitor import Monitor
from parcpd.search.policy import POLICY
from parcpd.search.rules import LITTLE_GAIN, cancels
from parcpd.search.screen import advance
from parcpd.solve.methods import Method
from parcpd.solve.problem import Problem
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import DEGENERATE, HANDED_OVER, SET_ASIDE

RUNAWAY = 3  # components that grow so many times for almost no gain are not held by the data
HUGE_SIZE = 100  # components this large have run away, even if rounding has since stopped them


@dataclass(frozen=True)
class Release:
    """Lift the bound from the best start, and let it converge or show that it diverges."""

    method: Method

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        run = given.best
        if not (given.decided and run) or given.free:
            return given
        if run.phase == "bounded" and run.stop == HANDED_OVER:
            given, run = (
                replace(given, held=run.best.bare()),
                _restarted(run, "momentum", run.best, 0),
            )
        if run.phase not in ("momentum", "polish") or run.stop not in (
            None,
            HANDED_OVER,
            SET_ASIDE,
        ):
            return given
        (run,) = advance(problem, self.method, [replace(run, stop=None)], monitor)
        return replace(given, best=run)


@dataclass(frozen=True)
class Bound:
    """If the free model diverges, return a bounded one, unless that costs too much of the fit."""

    method: Method

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        run, free = given.best, given.free
        if not (given.decided and run):
            return given
        if free is None:
            if given.bounded or not _diverged(problem, run, given.held):
                return given
            free = run.best.bare()
            start = given.held if given.held and _is_affordable(given.held, free) else free
            run = _restarted(run, "settle", start, POLICY.bound)
        while True:
            (run,) = advance(problem, self.method, [run], monitor)
            if run.stop is None and len(run.history) < problem.max_sweeps:
                return replace(given, best=run, held=None, free=free)
            if _is_affordable(run.best, free):
                return replace(given, best=run, held=None, free=None, bounded=True)
            if run.bound == POLICY.weaker_bound or run.stop is None:
                # Its own phase, so that a resumed fit does not try again.
                run = replace(_restarted(run, "settle", free, 0), stop=DEGENERATE)
                return replace(given, best=run, held=None, free=None)
            run = _restarted(run, "settle", free, POLICY.weaker_bound)


def _diverged(problem: Problem, run: Run, held: State | None) -> bool:
    if run.phase == "settle" or not cancels(problem, run.best.size):
        return False
    ran_away = run.best.size > HUGE_SIZE and run.stop is not None
    if held and _is_affordable(held, run.best) and run.best.size > RUNAWAY * held.size:
        ran_away = run.stop is not None
    return run.stop in (DEGENERATE, LITTLE_GAIN) or ran_away


def _is_affordable(bounded: State, free: State) -> bool:
    return bounded.loss <= (1 + POLICY.bound_cost) * free.loss


def _restarted(run: Run, phase: str, state: State, bound: float) -> Run:
    state = state.bare()
    return Run(run.start, phase, state, state, run.history, len(run.history), None, bound)
