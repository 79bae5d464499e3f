"""The methods, each a sequence of phases."""

from __future__ import annotations

from dataclasses import dataclass

from parcpd.solve.lbfgs import Lbfgs
from parcpd.solve.metrics import EUCLIDEAN, Metric, Spectral
from parcpd.solve.phases import Alternating, Phase
from parcpd.solve.stopping import Rule, after, error_settled, factors_settled

SWEEPS_PER_THRESHOLD, LONGEST_DESCENT = 5, 50


@dataclass(frozen=True)
class Method:
    phases: tuple[Phase, ...]
    keeps_best: bool = False  # return the best state seen, not the last
    finish: Phase | None = None  # takes over from the last phase, for the best start only

    def phase(self, index: int) -> Phase:
        return self.finish if self.finish and index == len(self.phases) else self.phases[index]


ALS = Alternating("als", lambda number: EUCLIDEAN, error_settled)


def damping(number: int) -> float:
    """Undamped AMDM fails from random starts as the rank grows, so it begins closer to ALS."""
    return 10.0**-number


def damped_amdm(rank: int, rule: Rule) -> Phase:
    return Alternating("amdm", lambda number: Spectral(rank, damping(number)), rule)


def als(rank: int) -> Method:
    return Method((ALS,))


def amdm(rank: int) -> Method:
    return Method((damped_amdm(rank, factors_settled),))


def hybrid(rank: int) -> Method:
    """The threshold falls evenly from the rank to 0, where the method is ALS."""
    length = min(SWEEPS_PER_THRESHOLD * rank, LONGEST_DESCENT)

    def schedule(number: int) -> Metric:
        return Spectral(rank - (number - 1) * rank // length, damping(number))

    return Method((Alternating("hybrid", schedule, after(length)), ALS), keeps_best=True)


def opt(rank: int) -> Method:
    return Method((Lbfgs(error_settled),), keeps_best=True)


def in_metric(name: str, metric: Metric) -> Method:
    return Method((Alternating(name, lambda number: metric, factors_settled),))
