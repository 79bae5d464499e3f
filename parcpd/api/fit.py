"""The fit."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from parcpd.analysis.counts import count_hints
from parcpd.api.metric_methods import Mahalanobis
from parcpd.api.options import FitOptions, Options, fit_keywords, refuse_unknown
from parcpd.api.outcome import result_of, with_record
from parcpd.api.result import Result
from parcpd.api.settings import Settings, check_options
from parcpd.base.errors import InputError
from parcpd.base.progress import Progress, progress_display
from parcpd.data.measuring import criterion_of
from parcpd.data.observed import Observed
from parcpd.data.sparse.sparse_tensor import refuse_sparse
from parcpd.data.streamed.streamed_tensor import StreamedTensor
from parcpd.io.objects import tensor_of
from parcpd.kernels.entry_losses import HuberLoss
from parcpd.model.cp_model import CPModel
from parcpd.model.distributed_model import DistributedModel
from parcpd.parallel.grid import Grid
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import has_memory
from parcpd.search.auto import auto, guide
from parcpd.search.candidates import Kind, Stage
from parcpd.search.checkpoint import Slot
from parcpd.search.cores import pays
from parcpd.search.fitting import search
from parcpd.search.monitor import Monitor
from parcpd.search.robust_scale import robust_threshold
from parcpd.search.screen import Finish, Screen
from parcpd.solve import methods
from parcpd.solve.cost import sweep_seconds
from parcpd.solve.problem import Problem
from parcpd.solve.starts import model_of
from parcpd.terms.choice import term_of
from parcpd.terms.covariance import Covariance

NOTED_SECONDS = 0.2  # for a sweep; a thousand of them then take minutes
COPIED_ENTRIES = 1 << 21
COPIED_WORK = 1 << 26  # entries times rank; above it, auto spends most of its time on one start
SPLIT_SECONDS_PER_MODE = 2e-4  # a sweep cheaper than this loses more to messages than it gains


@fit_keywords(FitOptions)
def cp(X: Any, rank: int, options: Options, unknown: list[str]) -> Result:
    """Fit a CP model to a tensor.

    Parameters
    ----------
    X : Tensor or array_like
        A distributed tensor, which makes the call collective, or an array on this process.
    rank : int
        The number of components.

    Returns
    -------
    Result
        The model, its true error and how the fit ended, the same on every process.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((20, 15, 10), rank=3, noise=0.01)
    >>> result = parcpd.cp(X, 3)
    >>> result.converged, round(result.rel_error, 2)
    (True, 0.01)
    """
    began = time.perf_counter()
    tensor = tensor_of(X)
    group = tensor.layout.group
    with collective(group, options.checkpoint is not None, X=tensor, rank=rank, **vars(options)):
        with group.sharing_failure():
            refuse_unknown(unknown)
        settings = check_options(tensor, rank, options)
        if tensor.storage == "sparse" and not settings.gathers:
            refuse_sparse("gather=False")
        observed = settings.observed(tensor)
        require_feasible(observed, settings)
        notes = observed.warnings() + count_hints(observed) + _streaming_notes(observed, settings)
        group.warn(notes)
        checkpoint = settings.checkpoint(observed)
        with progress_display(options.progress and group.index == 0) as shown:
            result = fit(
                observed, settings, began, Slot(checkpoint, "fit") if checkpoint else None, shown
            )
        if checkpoint:
            checkpoint.write()
            result = replace(result, checkpoint_failed=checkpoint.failed)
        group.warn(result.warnings)
        result = replace(result, warnings=notes + result.warnings)
    return with_record(result, tensor, settings)


def require_feasible(observed: Observed, settings: Settings) -> None:
    """Collective: refuse a fit that means nothing, or that would not fit in memory."""
    if observed.norm or not settings.fixed_modes:  # a blank sample has scores of 0
        observed.require_signal()
    method = settings.options.method
    if observed.missing and isinstance(method, Mahalanobis) and method.correlated:
        raise InputError("with missing entries, a Mahalanobis metric must be diagonal")
    try:
        settings.footprint(observed).require(observed.layout.group, observed.layout.dims)
    except InputError as error:
        tensor = observed.tensor
        if tensor.storage == "dense" and tensor.source and tensor.size > COPIED_ENTRIES:
            raise InputError(f"{error}. Or try storage='streamed' (--storage streamed)") from None
        raise
    if observed.loss.domain:
        criterion_of(observed)


def fit(
    observed: Observed, settings: Settings, began: float, slot: Slot | None, progress: Progress
) -> Result:
    """Collective. The result's warnings are those about the model."""
    group = observed.layout.group
    own = observed.replicated() if _is_copied(observed, settings) else observed
    monitor = Monitor(group, began, settings.max_seconds, settings.options.callback, progress)
    own, guides = with_threshold(own, settings, monitor)
    problem = problem_of(own, settings)
    candidates = search(_stages(problem, settings, guides), problem, monitor, slot)
    result = result_of(problem, candidates, monitor, settings)
    del problem, candidates, monitor  # whose arrays make room for the whole model
    return _agreed(result, observed.layout, settings.gathers)


def _agreed(result: Result, layout: Grid, gathers: bool) -> Result:
    """Collective: process 0's result, with the model whole or by rows, as was asked."""
    model: Any = result.model
    is_spread = isinstance(model, DistributedModel)
    blank: Any = None if is_spread else model
    result = layout.group.broadcast(replace(result, model=blank, models=result.models[1:]))
    if is_spread:
        model = model.gather() if gathers else model
    else:
        model = result.model if gathers else DistributedModel.of(layout, result.model)
    return replace(result, model=model, models=[model, *result.models])


def _streaming_notes(observed: Observed, settings: Settings) -> list[str]:
    """Collective: how long a sweep takes, where many of them will read the file."""
    tensor = observed.tensor
    if not isinstance(tensor, StreamedTensor) or settings.max_sweeps == 0:
        return []
    if settings.options.method == "auto" and not settings.starts.given:
        if pays(problem_of(observed, settings), Kind.TIGHT, observed.layout.group):
            return []
        cause = "at this rank there is no useful core that fits in memory"
    else:
        cause = "only the method 'auto' compresses the tensor, and only if it is given no start"
    reads = 4 if observed.missing else 2
    seconds = reads * tensor.read_seconds
    note = f"{cause}, so each sweep reads the file about {reads} times, in {seconds:.2g} s or more"
    return [note] if seconds > NOTED_SECONDS else []


def problem_of(observed: Observed, settings: Settings) -> Problem:
    method = settings.options.method
    covariance = None
    if isinstance(method, Mahalanobis) and method.correlated:
        covariance = Covariance(observed, method.metrics)
    is_linear = len(settings.fixed_modes) == observed.tensor.ndim - 1
    return Problem(
        term=term_of(observed, is_linear, searches=method == "auto" and not settings.starts.given),
        rank=settings.rank,
        penalties=settings.penalties(observed),
        tol=settings.tol,
        max_sweeps=settings.max_sweeps,
        covariance=covariance,
    )


def with_threshold(
    observed: Observed, settings: Settings, monitor: Monitor
) -> tuple[Observed, list[CPModel]]:
    """Collective: with Huber's threshold, if that was left open, and a robust start for auto."""
    given = observed.loss.threshold
    needs_start = settings.options.method == "auto" and not settings.starts.given
    if not isinstance(observed.loss, HuberLoss) or (given and not needs_start):
        return observed, []
    problem = problem_of(
        observed.judged_by(HuberLoss(observed.norm or 1), observed.weights), settings
    )
    if settings.starts.given:
        starts = [model_of(problem.term, settings.starts.state(problem, 0))]
    else:
        starts = guide(problem, settings.starts, settings.effort).models(problem, monitor)
    threshold, model = robust_threshold(problem, starts, given, monitor)
    return observed.judged_by(HuberLoss(given or threshold), observed.weights), [model]


def _is_copied(observed: Observed, settings: Settings) -> bool:
    """Whether each process takes a whole copy of a small tensor, to run its own starts."""
    tensor, layout, count = observed.tensor, observed.layout, settings.starts.count
    # A callback may communicate, so it needs the processes in step.
    free = layout.group.size > 1 and layout.chosen and settings.options.callback is None
    if (
        not free
        or tensor.device == "gpu"
        or tensor.storage != "dense"
        or tensor.size > COPIED_ENTRIES
    ):
        return False
    cheap = sweep_seconds(tensor.shape, 8, settings.rank) < SPLIT_SECONDS_PER_MODE * tensor.ndim
    is_light = tensor.size * settings.rank <= COPIED_WORK
    several = count > 1 if count else settings.options.method == "auto" and is_light
    size = settings.footprint(observed).bytes_on((1,) * tensor.ndim)
    return (cheap or several) and has_memory(layout.group, size)


def _stages(problem: Problem, settings: Settings, guides: list[CPModel]) -> list[Stage]:
    chosen = settings.options.method
    if chosen == "auto":
        return auto(problem, settings.starts, settings.effort, guides)
    if not problem.term.observed.loss.majorised:
        method = methods.newton()
    elif isinstance(chosen, str):
        method = methods.NAMED[chosen](problem.rank)
    else:
        method = chosen.phases(problem)
    return [
        Screen(method, replace(settings.starts, count=settings.starts.count or 1)),
        Finish(method),
    ]
