"""A start for a large tensor: the best model of its Tucker core."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from parcpd import defaults
from parcpd.kernels.plan import spare_bytes
from parcpd.model import CPModel
from parcpd.partition import Shape
from parcpd.solve.cost import sweep_seconds
from parcpd.solve.starts import feasible_state
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import EXACT, is_exact
from parcpd.solve.sweep import HISTORY_PRECISION, Problem
from parcpd.strategies.job import Job
from parcpd.strategies.rules import EXACT_SLACK
from parcpd.strategies.search import SAME_ERROR, Progress
from parcpd.tensor.create import as_tensor
from parcpd.tensor.masked import RowWise
from parcpd.tensor.target import Target
from parcpd.tensor.tucker import Tucker, compress, pass_modes, shrinkage

SHORT = 1.25  # a mode no longer than this many times its core side is left alone
CORE_ENTRIES, CHEAPER = 1 << 22, 3  # every process holds the core, whose sweep must be much cheaper
LEAST_SECONDS, FULL_SWEEPS = 0.5, 10  # the time allowed for starts on the core is the larger
NOISE_MARGIN = 5
CLIPPING_MARGIN = 1.1
SKETCH_STREAM = 1 << 30


def start_from_core(job: Job, search: Callable[[Job, float], Run]) -> None:
    """If it pays, begin start 0 with one sweep that is the compression and the fit of the core.

    That start is the winner unless the core leaves doubt, in which case others may follow it.
    """
    problem, target, progress = job.problem, job.problem.target, job.progress
    if isinstance(job.init, CPModel) or isinstance(target, RowWise) or job.max_sweeps == 0:
        return
    full = sweep_seconds(target.tensor.shape, target.tensor.dtype.itemsize, job.rank)
    # Where the tensor has more components than the model, a tight core hides the best choice.
    tight, wide = (_sides(target.tensor.shape, side) for side in (job.rank + 2, 2 * job.rank + 16))
    cores = [s for s in (tight, wide) if s >= progress.core_sides and _pays(job, s, full)]
    if not cores:
        return
    for sides in cores:
        if progress.core is None or sides != progress.core_sides:
            progress.core, progress.core_sides = Progress(), sides
        target.clear()
        tucker = compress(target, sides, np.random.default_rng([job.seed, SKETCH_STREAM]))
        core = _core_job(job, tucker, progress.core)
        found = search(core, max(LEAST_SECONDS, FULL_SWEEPS * full)).best
        job.watch.stop = core.watch.stop
        trusted = job.watch.group.broadcast(_only_noise_is_left(target, core.problem, found))
        if trusted or job.watch.stop:
            break
    trusted |= sides == wide and not target.unobserved  # it had room for what the tensor holds
    state = _expanded(problem, tucker, core.problem, found)
    if problem.constraints.nonnegative:
        trusted &= (
            state.error <= CLIPPING_MARGIN * found.loss * core.problem.target.norm + target.eps**0.5
        )
    progress.runs = {0: (run := Run.at(state))}
    run.record("core", job.watch.clock())
    run.phase_began = 1
    run.stop = EXACT if problem.tol and is_exact(problem, state.loss, EXACT_SLACK) else None
    if job.watch.group.broadcast(trusted):
        progress.winner, progress.tally = 0, core.progress.tally
    if not job.watch.stop:
        progress.core, progress.core_sides = None, ()
    job.watch.after_sweep(run)


def _sides(shape: Shape, side: int) -> Shape:
    sides = [length if length <= SHORT * side else side for length in shape]
    return tuple(
        min(n, math.prod(sides) // n) if n < length else n
        for n, length in zip(sides, shape, strict=True)
    )


def _pays(job: Job, sides: Shape, full: float) -> bool:
    tensor = job.problem.target.tensor
    size = tensor.size * tensor.dtype.itemsize
    for modes in pass_modes(tensor.shape, sides):
        if not modes or size / shrinkage(tensor.shape, sides, modes) > spare_bytes(size, job.rank):
            return False
    return math.prod(sides) <= CORE_ENTRIES and CHEAPER * sweep_seconds(sides, 8, job.rank) <= full


def _core_job(job: Job, tucker: Tucker, progress: Progress) -> Job:
    """An unconstrained fit of the core, whose loss is the error on the whole tensor."""
    target = Target(as_tensor(tucker.core))
    lost = 1 - target.norm**2
    floor = math.sqrt(lost) / target.norm if lost > 1e3 * job.problem.target.rounding else 0
    return replace(
        job,
        problem=Problem(target, job.problem.tol or defaults.TOL, floor=floor),
        max_sweeps=defaults.MAX_SWEEPS,
        watch=job.watch.silent(),
        progress=progress,
        noise=floor * math.sqrt(1 + 1.5 * target.tensor.size / job.problem.target.tensor.size),
    )


def _expanded(problem: Problem, tucker: Tucker, core: Problem, found: State) -> State:
    """The core's model on the whole tensor, with its true error."""
    target, scale = problem.target, core.target.norm
    factors = [basis @ factor for basis, factor in zip(tucker.bases, found.factors, strict=True)]
    state = feasible_state(problem, CPModel(found.weights * scale * target.norm, factors))
    error = found.loss * scale
    uncertainty = target.rounding * (1 + found.size**2) / error if core.floor else math.inf
    unchanged = type(target) is Target and not problem.constraints.nonnegative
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
