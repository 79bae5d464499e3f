"""A start for a large tensor: the best model of its Tucker core."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from parcpd import defaults
from parcpd.model import CPModel
from parcpd.solve.cost import sweep_seconds
from parcpd.solve.starts import feasible_state
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import EXACT, is_exact
from parcpd.solve.sweep import HISTORY_PRECISION, Problem
from parcpd.strategies import compression
from parcpd.strategies.job import Job
from parcpd.strategies.rules import EXACT_SLACK
from parcpd.strategies.search import SAME_ERROR, Progress
from parcpd.tensor.masked import Masked
from parcpd.tensor.target import Target
from parcpd.tensor.tucker import Tucker

LEAST_SECONDS, FULL_SWEEPS = 0.5, 10  # the time allowed for starts on the core is the larger
NOISE_MARGIN = 5
CLIPPING_MARGIN, GUESS_MARGIN = 1.1, 1.5


def start_from_core(job: Job, search: Callable[[Job, float], Run]) -> None:
    """If it pays, begin start 0 with one sweep that is the compression and the fit of the core.

    That start is the winner unless the core leaves doubt, in which case others may follow it.
    """
    problem, target, progress = job.problem, job.problem.target, job.progress
    tight, wide = compression.core_sides(target.tensor.shape, job.rank)
    given = isinstance(job.init, CPModel)
    if given or job.max_sweeps == 0 or not compression.pays(target, tight, job.rank):
        return
    tucker, guess = compression.first_core(target, tight, job.rank, job.seed)
    guesses = guess.count if guess else 0
    if progress.core_guesses != guesses:  # what was saved is the search of another core
        progress.core, progress.core_sides, progress.core_guesses = None, (), guesses
    trusted = False
    if progress.core_sides in ((), tight):
        core, found, trusted = _search_core(job, tucker, search)
    if not (trusted or job.watch.stop) and compression.pays(target, wide, job.rank):
        tucker = compression.compressed(target, wide, job.seed, guess)
        core, found, trusted = _search_core(job, tucker, search)
        # It had room for what the tensor holds, unless the values in the gaps favour one model.
        trusted |= guess.target.gaps.scattered if guess else not isinstance(target, Masked)
    state = _expanded(problem, tucker, core.problem, found)
    if guess:
        trusted &= guess.suffices(GUESS_MARGIN * state.error)
    if problem.constraints.nonnegative:
        unclipped = found.loss * core.problem.target.norm * math.sqrt(tucker.observed)
        trusted &= state.error <= CLIPPING_MARGIN * unclipped + target.eps**0.5
    progress.runs = {0: (run := Run.at(state))}
    run.record("core", job.watch.clock())
    run.phase_began = 1
    run.stop = EXACT if problem.tol and is_exact(problem, state.loss, EXACT_SLACK) else None
    if job.watch.group.broadcast(trusted):
        progress.winner, progress.tally = 0, core.progress.tally
    if not job.watch.stop:
        progress.core, progress.core_sides = None, ()
    job.watch.after_sweep(run)


def _search_core(
    job: Job, tucker: Tucker, search: Callable[[Job, float], Run]
) -> tuple[Job, State, bool]:
    """The core's job, its best state, and whether that leaves only noise."""
    target, progress, tensor = job.problem.target, job.progress, job.problem.target.tensor
    if progress.core is None or progress.core_sides != tucker.core.shape:
        progress.core, progress.core_sides = Progress(), tucker.core.shape
    problem = compression.core_problem(target, tucker, job.problem.tol or defaults.TOL)
    core = replace(
        job,
        problem=problem,
        max_sweeps=defaults.MAX_SWEEPS,
        watch=job.watch.silent(),
        progress=progress.core,
        noise=problem.floor * math.sqrt(1 + 1.5 * tucker.core.size / tensor.size),
    )
    full = sweep_seconds(tensor.shape, tensor.dtype.itemsize, job.rank)
    found = search(core, max(LEAST_SECONDS, FULL_SWEEPS * full)).best
    job.watch.stop = core.watch.stop
    return core, found, job.watch.group.broadcast(_only_noise_is_left(target, problem, found))


def _expanded(problem: Problem, tucker: Tucker, core: Problem, found: State) -> State:
    """The core's model on the whole tensor, with its true error."""
    target = problem.target
    weights, factors = compression.expanded(tucker, core, found)
    state = feasible_state(problem, CPModel(weights * target.norm, factors))
    error = found.loss * core.target.norm
    uncertainty = target.rounding * (1 + found.size**2) / error if core.floor else math.inf
    unchanged = not isinstance(target, Masked) and not problem.constraints.nonnegative
    if not (unchanged and uncertainty < HISTORY_PRECISION * error):
        error, uncertainty = target.error(state.weights, state.factors), 0
    error, uncertainty, loss = target.layout.group.broadcast(
        (error, uncertainty, problem.loss(error, state.weights))
    )
    return replace(state, error=error, loss=loss, uncertainty=uncertainty)


def _only_noise_is_left(target: Target, core: Problem, found: State) -> bool:
    """Whether the core's residual is negligible, or about its share of the noise outside it."""
    share = core.target.tensor.size / target.tensor.size
    allowed = max(2 * SAME_ERROR, NOISE_MARGIN * share) * core.floor**2 + 1e3 * target.rounding
    return found.error**2 <= allowed
