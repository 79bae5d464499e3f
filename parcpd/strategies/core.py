"""A start for a large tensor: the best model of its Tucker core."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from parcpd import defaults
from parcpd.model import CPModel
from parcpd.partition import Shape
from parcpd.solve.cost import sweep_seconds
from parcpd.solve.starts import feasible_state
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import EXACT, is_exact
from parcpd.solve.sweep import HISTORY_PRECISION, Problem
from parcpd.strategies import compression
from parcpd.strategies.compression import Guess
from parcpd.strategies.job import Job
from parcpd.strategies.rules import EXACT_SLACK
from parcpd.strategies.search import SAME_ERROR, Progress
from parcpd.tensor.masked import Masked
from parcpd.tensor.tucker import Tucker

LEAST_SECONDS, FULL_SWEEPS = 0.5, 10  # the time allowed for starts on the core is the larger
NOISE_MARGIN = 5
CLIPPING_MARGIN = 1.1
WELL_SUPPORTED = 0.9


class CoreFit(NamedTuple):
    tucker: Tucker
    job: Job
    found: State

    @property
    def noise(self) -> float:
        """The most that noise is taken to add to the core's squared error."""
        share = self.tucker.core.size / math.prod(len(basis) for basis in self.tucker.bases)
        return NOISE_MARGIN * share * self.job.problem.floor**2

    @property
    def error(self) -> float:
        """On the whole tensor."""
        return self.found.loss * self.job.problem.target.norm

    def leaves_only_noise(self, rounding: float) -> bool:
        negligible = 2 * SAME_ERROR * self.job.problem.floor**2
        return self.found.error**2 <= max(negligible, self.noise) + 1e3 * rounding

    def has_idle_component(self) -> bool:
        """One that fits only noise, perhaps for want of a faint one that the core has missed."""
        return bool(self.found.weights.min() ** 2 < self.noise)


def start_from_core(job: Job, search: Callable[[Job, float], Run]) -> None:
    """If it pays, begin start 0 with one sweep that is the compression and the fit of the core.

    That start is the winner unless the core leaves doubt, in which case others may follow it.
    """
    problem, target, progress = job.problem, job.problem.target, job.progress
    sides = compression.core_sides(target.tensor.shape, job.rank)
    if isinstance(job.init, CPModel) or job.max_sweeps == 0:
        return
    if not compression.pays(job.watch.group, target, sides[0], job.rank):
        progress.core, progress.core_sides = None, ()  # a run with more memory may have saved one
        return
    fit, guess, is_wide = _fit_core(job, search, *sides)
    state = _expanded(problem, fit)
    if job.watch.group.broadcast(_is_trusted(problem, fit, guess, is_wide, state)):
        progress.winner, progress.tally = 0, fit.job.progress.tally
    if job.watch.stop and guess:  # the search of the core may hardly have begun
        state = min(state, _on_tensor(problem, guess.model), key=lambda state: state.loss)
    progress.runs = {0: (run := Run.at(state))}
    run.record("core", job.watch.clock())
    run.phase_began = 1
    run.stop = EXACT if problem.tol and is_exact(problem, state.loss, EXACT_SLACK) else None
    if not job.watch.stop:
        progress.core, progress.core_sides = None, ()
    job.watch.after_sweep(run)


def _fit_core(
    job: Job, search: Callable[[Job, float], Run], tight: Shape, wide: Shape
) -> tuple[CoreFit, Guess | None, bool]:
    """The tight core's fit or, if that may hide something, the wide one's; and which it is."""
    target, progress = job.problem.target, job.progress

    def hurried() -> bool:  # a resumed fit must reach its saved core, or it could never advance
        return progress.core is None and job.watch.would_stop()

    tucker, guess = compression.first_core(
        job.watch.group, target, tight, job.rank, job.seed, hurried
    )
    guesses = guess.count if guess else 0
    if progress.core_guesses != guesses:  # what was saved is the search of another core
        progress.core, progress.core_sides, progress.core_guesses = None, (), guesses
    can_widen = compression.pays(job.watch.group, target, wide, job.rank)
    fit = None
    if not (can_widen and progress.core_sides == wide):
        fit = _search_core(job, tucker, search)
        suffices = fit.leaves_only_noise(target.rounding) and not fit.has_idle_component()
        if job.watch.group.broadcast(suffices) or job.watch.stop or not can_widen:
            return fit, guess, False
    tucker = compression.compressed(target, wide, job.seed, guess)
    wider = _search_core(job, tucker, search)
    if fit and job.watch.stop and job.watch.group.broadcast(fit.error < wider.error):
        return fit, guess, False
    return wider, guess, True


def _is_trusted(
    problem: Problem, fit: CoreFit, guess: Guess | None, is_wide: bool, state: State
) -> bool:
    """Collective: whether no start on the tensor itself would do better."""
    target = problem.target
    # A wide core has room for all that the tensor holds, and so for the best choice among it.
    complete = is_wide and not isinstance(target, Masked)
    if guess and is_wide and guess.target.gaps.scattered:
        complete = guess.rowwise.support(state.factors).min() >= WELL_SUPPORTED
    if not (complete or fit.leaves_only_noise(target.rounding)):
        return False
    if guess and guess.hides(state.error) > 1:
        return False
    unclipped = fit.error * math.sqrt(fit.tucker.observed)
    clipped = state.error > CLIPPING_MARGIN * unclipped + target.eps**0.5
    return not (problem.constraints.nonnegative and clipped)


def _search_core(job: Job, tucker: Tucker, search: Callable[[Job, float], Run]) -> CoreFit:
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
    job.watch.stop, job.watch.saved_at = core.watch.stop, core.watch.saved_at
    return CoreFit(tucker, core, found)


def _expanded(problem: Problem, fit: CoreFit) -> State:
    """The core's model on the whole tensor. Its error takes a pass only if it must."""
    target, core, found = problem.target, fit.job.problem, fit.found
    model, error = compression.expanded(fit.tucker, core, found), fit.error
    uncertainty = target.rounding * (1 + found.size**2) / error if core.floor else math.inf
    unchanged = not isinstance(target, Masked) and not problem.constraints.nonnegative
    known = unchanged and uncertainty < HISTORY_PRECISION * error
    return _on_tensor(problem, model, (error, uncertainty) if known else None)


def _on_tensor(problem: Problem, model: CPModel, known: tuple[float, float] | None = None) -> State:
    """`model` is one of the tensor over its norm, and `known` its error with its uncertainty."""
    target = problem.target
    state = feasible_state(problem, CPModel(model.weights * target.norm, model.factors))
    error, uncertainty = known or (target.error(state.weights, state.factors), 0)
    error, uncertainty, loss = target.layout.group.broadcast(
        (error, uncertainty, problem.loss(error, state.weights))
    )
    return replace(state, error=error, loss=loss, uncertainty=uncertainty)
