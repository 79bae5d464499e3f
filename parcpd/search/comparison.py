"""Which of several starts is best, and which found the same model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parcpd.kernels.khatri_rao import hadamard
from parcpd.search.policy import POLICY
from parcpd.solve.problem import Problem
from parcpd.solve.state import Run

EXACT_ERROR = 1e-12  # below it, errors differ by rounding alone
TIED_ERROR = 1e-7  # relative; within it rounding, and so the number of processes, would decide
SAME_COMPONENT = 0.9  # the congruence from which two components are reported as the same


def is_close(a: float, b: float, tolerance: float) -> bool:
    return a == b or abs(a - b) <= tolerance * min(a, b) + EXACT_ERROR


def objectives_of(problem: Problem, runs: Sequence[Run]) -> list[float]:
    """Collective. All are under the same bound, so that none wins by diverging."""
    common = replace(problem, bound=max(run.bound for run in runs))
    return [common.objective(run.best) for run in runs]


def best_of(runs: Sequence[Run], objectives: Sequence[float]) -> int:
    """The place of the least objective. Among equals, the first whose size is about the least."""
    least = min(objectives)
    tied = [i for i, value in enumerate(objectives) if is_close(value, least, TIED_ERROR)]
    smallest = min(runs[i].best.size for i in tied)
    return next(i for i in tied if runs[i].best.size <= 1.05 * smallest)


def agreeing(
    problem: Problem, runs: Sequence[Run], objectives: Sequence[float], winner: int
) -> int:
    """Collective: how many runs have the winner's objective, and a match for each component."""
    layout, count = problem.term.layout, 1
    for index, run in enumerate(runs):
        if index != winner and is_close(objectives[index], objectives[winner], POLICY.same_error):
            pairs = enumerate(zip(runs[winner].best.factors, run.best.factors, strict=True))
            cosines = np.abs(hadamard([layout.inner(mode, a, b) for mode, (a, b) in pairs]))
            count += bool(cosines.max(axis=1).min() >= SAME_COMPONENT)
    return count
