"""The fit."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from parcpd import signals
from parcpd.api.checkpoint import resumed
from parcpd.api.masks import as_mask
from parcpd.api.metrics import Mahalanobis
from parcpd.api.options import Options, check_options
from parcpd.api.progress import progress_display
from parcpd.api.result import Result
from parcpd.diagnostics.degeneracy import is_degenerate
from parcpd.errors import InputError
from parcpd.model import canonical
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads
from parcpd.partition import Shape, choose_grid
from parcpd.solve import methods
from parcpd.solve.cost import fit_bytes, sweep_seconds
from parcpd.solve.driver import outcome
from parcpd.solve.rows import Constraints
from parcpd.solve.starts import model_of
from parcpd.solve.state import Run, Stop
from parcpd.solve.stopping import DEGENERATE, HANDED_OVER
from parcpd.solve.sweep import Problem
from parcpd.solve.watch import Watch
from parcpd.strategies.auto import auto
from parcpd.strategies.job import Job
from parcpd.strategies.search import Progress
from parcpd.tensor.create import as_tensor, replicated
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import Gaps, find_gaps, own_part
from parcpd.tensor.masked import target_of
from parcpd.tensor.target import Target, require_fittable
from parcpd.version import __version__

COPIED_ENTRIES = 1 << 21
SPLIT_SECONDS_PER_MODE = 2e-4  # a sweep cheaper than this loses more to messages than it gains


def cp(X: Any, rank: int, **options: Any) -> Result:
    """Fit a CP model of `rank` components to a distributed tensor, or to an array on this process.

    Options, described in docs/python.md:

    - method: "auto", "als", "amdm", "hybrid", "opt", `Hybrid(threshold)` or `Mahalanobis(metrics)`.
    - init: "random", "svd" or a model. n_starts: how many starts to compare. seed: which ones.
    - tol, max_sweeps, max_seconds: when to stop; tol=0 turns the convergence test off.
    - nonnegative: True, or a list of modes. ridge: a penalty on the factors' squared norms.
    - fixed_modes: modes of `init` to keep as they are.
    - mask: an array or a file, true where observed. NaN entries are missing without it.
    - checkpoint: a file to resume from, saved every checkpoint_every seconds and on a signal.
    - callback: called with each `Sweep`; True on any process stops the fit.
    - progress: True shows the sweeps on standard error.
    """
    return fit_tensor(X, rank, options, warn_of_gaps=True)


def fit_tensor(X: Any, rank: int, options: dict[str, Any], warn_of_gaps: bool) -> Result:
    began = time.perf_counter()
    tensor = as_tensor(X)
    group = tensor.layout.group
    with group.sharing_failure():
        checked = check_options(tensor, rank, options)
    present = checked.callback is None, checked.checkpoint is None
    group.require_same("options and starting model", (checked.record(), present))
    require_fit_memory(tensor, checked.rank)
    with signals.deferring(checked.checkpoint is not None), sized_threads(group):
        working, gaps = _working_copy(tensor, checked, as_mask(checked.mask, tensor))
        if gaps and isinstance(checked.method, Mahalanobis) and checked.method.correlated:
            raise InputError("with missing entries, a Mahalanobis metric must be diagonal")
        group.warn(gaps.remarks() if gaps and warn_of_gaps else [], depth=2)
        display = progress_display(checked.progress and group.index == 0, checked.max_sweeps)
        with target_of(working, gaps) as target, display as show:
            require_fittable(target.tensor)
            if gaps:
                for_gaps = max(group.all_gather(target.working_bytes(checked.rank)))
                require_fit_memory(tensor, checked.rank, for_gaps)
            job = _job(target, checked, Watch(group, began, callback=checked.callback, show=show))
            if checked.checkpoint is not None:
                job = resumed(job, checked, gaps)
            result = _result(job, checked, _best_run(job, checked.method), gaps)
    result.model.metadata = _metadata(tensor, checked, result)
    return result


def require_fit_memory(tensor: Tensor, rank: int, for_gaps: int = 0) -> None:
    def size_on(grid: Shape) -> float:
        gaps = for_gaps * math.prod(tensor.grid) / math.prod(grid)
        return fit_bytes(tensor.shape, grid, tensor.dtype.itemsize, rank) + gaps

    def size_with(processes: int) -> float:
        return size_on(choose_grid(tensor.shape, processes))

    require_memory(tensor.layout.group, size_on(tensor.grid), f"a fit of rank {rank}", size_with)


def _working_copy(tensor: Tensor, options: Options, mask: Any) -> tuple[Tensor, Gaps | None]:
    """The tensor itself or, if it is small, a whole copy on each process; and its gaps."""
    layout = tensor.layout
    cheap = sweep_seconds(tensor.shape, 8, options.rank) < SPLIT_SECONDS_PER_MODE * tensor.ndim
    several = options.n_starts > 1 if options.n_starts else options.method == "auto"
    # A callback may communicate, so it needs the processes in step.
    free = layout.group.size > 1 and layout.chosen and options.callback is None
    if not (free and tensor.size <= COPIED_ENTRIES and (cheap or several)):
        return tensor, find_gaps(tensor, mask)
    copy = replicated(tensor)
    if isinstance(mask, Tensor):
        own_part(mask, tensor)  # refuses the same masks as for a large tensor
        mask = replicated(mask).block
    with layout.group.sharing_failure():
        return copy, find_gaps(copy, mask)


def _job(target: Target, options: Options, watch: Watch) -> Job:
    per_factor = target.norm ** (1 / target.tensor.ndim - 1)
    ridge = min(options.ridge * per_factor * per_factor, 1e100)  # for the tensor over its norm
    constraints = Constraints(options.nonnegative, options.fixed_modes, ridge)
    watch.max_seconds = math.inf if options.max_seconds is None else options.max_seconds
    starts = options.init, options.seed, options.n_starts
    problem = Problem(target, options.tol, constraints)
    return Job(problem, options.rank, *starts, options.max_sweeps, watch, Progress())


def _best_run(job: Job, method: Any) -> Run:
    if method == "auto":
        run = auto(job)
    elif isinstance(method, str):
        run = job.run(getattr(methods, method)(job.rank))
    else:
        run = job.run(method.phases(job.problem.target.layout))
    job.watch.save()
    return run


def _result(job: Job, options: Options, run: Run, gaps: Gaps | None) -> Result:
    watch, progress = job.watch, job.progress
    finished = progress.winner is not None and progress.core is None and run.stop != HANDED_OVER
    stop = (finished and run.stop) or watch.stop or Stop(f"reached max_sweeps ({job.max_sweeps})")
    state = outcome(job.problem, run)
    fixed = {mode: options.init.factors[mode] for mode in options.fixed_modes}
    model = canonical(model_of(job.problem.target, state), options.nonnegative, fixed)
    degenerate = stop == DEGENERATE or is_degenerate(model)
    n_starts, agreeing_starts = progress.tally
    result = Result(
        model=model,
        rel_error=state.error,
        seconds=watch.clock(),
        converged=stop.converged,
        stop_reason=stop.reason,
        interrupted=stop.interrupted,
        n_starts=n_starts,
        agreeing_starts=agreeing_starts,
        degenerate=degenerate,
        missing=gaps.count if gaps else 0,
        warnings=gaps.remarks() if gaps else [],
        history=run.history,
    )
    return watch.group.broadcast(result)


def _metadata(tensor: Tensor, options: Options, result: Result) -> dict[str, Any]:
    return result.summary() | {
        "options": options.record(),
        "history": [vars(record) for record in result.history],
        "source": tensor.source,
        "read_options": tensor.read_options,
        "shape": list(tensor.shape),
        "dtype": tensor.dtype.name,
        "grid": list(tensor.grid),
        "processes": tensor.layout.group.size,
        "versions": {"parcpd": __version__, "numpy": np.__version__},
    }
