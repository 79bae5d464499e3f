"""The default method: damped AMDM, then ALS with momentum, from as many starts as are cheap.

A large tensor is first compressed, and the best model of its core is polished on the tensor.
"""

from __future__ import annotations

from collections.abc import Sequence

from parcpd.model import CPModel
from parcpd.solve.cost import sweep_seconds
from parcpd.solve.methods import Method
from parcpd.solve.state import Run
from parcpd.strategies import methods
from parcpd.strategies.core import start_from_core
from parcpd.strategies.job import Job
from parcpd.strategies.search import EXACT_ERROR, SAME_ERROR, Recipe, same_error

MOST_STARTS = 32
AGREEING, AGREEING_IF_CONSTRAINED, MAJORITY = 5, 16, 0.75
SEARCH_SECONDS = 2.0  # by the cost model, so that the number of starts never depends on the clock
SWEEPS_PER_AMDM_SWEEP = 2


def auto(job: Job) -> Run:
    if not job.progress.runs:
        start_from_core(job, _search)
    return _search(job, SEARCH_SECONDS)


def _search(job: Job, seconds: float) -> Run:
    problem, given = job.problem, isinstance(job.init, CPModel)
    direct, warmed = methods.DIRECT, methods.warmed(job.rank)

    def method(index: int) -> Method:
        if job.progress.runs[index].began_on_core:
            return methods.POLISH
        if (given and index == 0) or problem.constraints.fixed:  # AMDM would undo a given start
            return direct
        # Each way favours its own minima. With gaps, AMDM from a random start is the less reliable.
        usual, other = (direct, warmed) if problem.target.unobserved else (warmed, direct)
        return other if index % 3 == 2 else usual

    def enough(runs: Sequence[Run]) -> bool:
        return job.n_starts is None and _enough(job, runs, seconds)

    most = job.n_starts or (1 if given or problem.tol == 0 or job.max_sweeps == 0 else MOST_STARTS)
    return job.search(Recipe(job.start, method, enough, most))


def _enough(job: Job, runs: Sequence[Run], seconds: float) -> bool:
    problem, tensor = job.problem, job.problem.target.tensor
    sweeps = sum(SWEEPS_PER_AMDM_SWEEP if r.change else 1 for run in runs for r in run.history)
    if sweeps * sweep_seconds(tensor.shape, tensor.dtype.itemsize, job.rank) > seconds:
        return True
    least = min(run.best.loss for run in runs)
    agreeing = sum(same_error(run.best.loss, least) for run in runs)
    if least <= (1 + SAME_ERROR) * problem.floor + max(EXACT_ERROR, 10 * problem.target.eps):
        return len(runs) >= 2  # no start can do much better
    if least <= job.noise and agreeing >= 2:
        return True
    # Non-negativity makes many more local minima, and the best is often not the commonest.
    needed = AGREEING_IF_CONSTRAINED if problem.constraints.nonnegative else AGREEING
    return agreeing >= max(needed, MAJORITY * len(runs))
