"""Fitting the suite's cases, and judging each fit against the best known."""

import warnings
import zlib
from dataclasses import dataclass

import numpy as np

import parcpd
from parcpd.search.policy import POLICY
from scripts.reliability.cases import Case

EXACT = 1e-10

warnings.simplefilter("ignore", parcpd.FitWarning)


def drawn(name, make, seed) -> Case:
    """Each seed draws another tensor, where the case is a random one."""
    return make(np.random.default_rng([seed, zlib.crc32(name.encode())]))


def fitted(case, **options) -> parcpd.Result:
    return parcpd.cp(case.array, case.rank, **case.options | options)


def objective(case, result) -> float:
    if result.explained is not None:
        return (1 - result.explained) ** 0.5
    return result.history[-1].loss if "ridge" in case.options else result.rel_error


@dataclass(frozen=True)
class Known:
    """What longer searches, and a start from the planted model, reach."""

    objective: float
    is_recoverable: bool  # the best of them has the planted components

    @classmethod
    def of(cls, case, seed, thorough):
        results = [fitted(case, init=case.planted)] if case.planted else []
        if thorough or not results:
            results.append(fitted(case, seed=seed + 10_000, effort=3))
        best = min(results, key=lambda result: objective(case, result))
        return cls(objective(case, best), recovers(case, best))

    def is_reached_by(self, case, result) -> bool:
        close = max(case.close, 1 + POLICY.bound_cost * result.bounded)
        return objective(case, result) <= max(EXACT, close * self.objective)


def recovers(case, result) -> bool:
    """Every planted component, however faint, has one like it in the model."""
    if case.planted is None:
        return False
    alike = np.ones((case.rank, case.rank))
    for planted, found in zip(case.planted.factors, result.model.factors, strict=True):
        alike *= np.abs((planted / np.linalg.norm(planted, axis=0)).T @ found)
    return bool(alike.max(axis=1).min() >= case.recovered)
