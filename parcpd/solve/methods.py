"""The methods, each a sequence of phases."""

from __future__ import annotations

from dataclasses import dataclass

from parcpd.solve.metrics import EUCLIDEAN, Spectral
from parcpd.solve.phases import Alternating, Phase
from parcpd.solve.stopping import Rule, error_settled, factors_settled


@dataclass(frozen=True)
class Method:
    phases: tuple[Phase, ...]
    keeps_best: bool = False  # return the best state seen, not the last


ALS = Alternating("als", lambda number: EUCLIDEAN, error_settled)


def damped_amdm(rank: int, rule: Rule) -> Phase:
    """Undamped AMDM fails from random starts as the rank grows, so it begins closer to ALS."""
    return Alternating("amdm", lambda number: Spectral(rank, damping=10.0**-number), rule)


def als(rank: int) -> Method:
    return Method((ALS,))


def amdm(rank: int) -> Method:
    return Method((damped_amdm(rank, factors_settled),))
