"""The methods, each a few phases that hand over to one another."""

from __future__ import annotations

from dataclasses import dataclass

from parcpd.solve.lbfgs import lbfgs
from parcpd.solve.metrics import Metric, Spectral
from parcpd.solve.phases import Alternating, Momentum, Phase, als_sweep
from parcpd.solve.problem import Problem
from parcpd.solve.stopping import Rule, after, error_settled, factors_settled, warmed_up

SWEEPS_PER_THRESHOLD, LONGEST_DESCENT = 5, 50
WARM_UP = "warm-up"


@dataclass(frozen=True)
class Method:
    phases: tuple[Phase, ...]  # a start begins with the first, unless its stage names another
    keeps_best: bool = False  # return the best state seen, not the last

    def phase(self, name: str) -> Phase:
        return next(phase for phase in self.phases if phase.name == name)

    def length(self, problem: Problem, name: str) -> int | None:
        """The sweeps that a phase will take, if that is known. Without `tol` the last takes all."""
        phase = next((phase for phase in self.phases if phase.name == name), None)
        if phase and phase.length:
            return phase.length(problem)
        return problem.max_sweeps if phase and problem.tol == 0 and phase.then is None else None


def warm_up(then: str) -> Phase:
    """Sweeps without the penalty. Under a ridge, zero is a local minimum for every component, and
    one that still points nowhere falls into it.
    """
    return Phase(WARM_UP, Momentum(), warmed_up, then, penalised=False)


def damping(number: int) -> float:
    """Undamped AMDM fails from random starts as the rank grows, so it begins closer to ALS."""
    return 10.0**-number


def in_metric(name: str, step: Alternating, rule: Rule, then: str | None = None) -> Phase:
    """Sweeps that are not least squares, and for which a penalty therefore means nothing."""
    return Phase(name, step, rule, then, descends=False, penalised=False)


def damped_amdm(rank: int, rule: Rule, then: str | None = None) -> Phase:
    return in_metric("amdm", Alternating(lambda n: Spectral(rank, damping(n))), rule, then)


ALS = Phase("als", als_sweep, error_settled)


def als(rank: int) -> Method:
    return Method((ALS, warm_up("als")))


def newton() -> Method:
    """ALS for another loss. Its steps are not always safe, so they are checked."""
    return Method((Phase("als", Momentum(reach=0), error_settled), warm_up("als")))


def amdm(rank: int) -> Method:
    return Method((damped_amdm(rank, factors_settled),))


def hybrid(rank: int) -> Method:
    """The threshold falls evenly from the rank to 0, where the method is ALS."""
    length = min(SWEEPS_PER_THRESHOLD * rank, LONGEST_DESCENT)

    def schedule(number: int) -> Metric:
        return Spectral(rank - (number - 1) * rank // length, damping(number))

    descent = in_metric("hybrid", Alternating(schedule), after(length), then="als")
    return Method((descent, ALS), keeps_best=True)


def opt(rank: int) -> Method:
    return Method((Phase("opt", lbfgs, error_settled), warm_up("opt")), keeps_best=True)


def with_metric(name: str, metric: Metric) -> Method:
    return Method((in_metric(name, Alternating(lambda number: metric, True), factors_settled),))


NAMED = {"als": als, "amdm": amdm, "hybrid": hybrid, "opt": opt}
