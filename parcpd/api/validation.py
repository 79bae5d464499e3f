"""Checking a model on other samples: split halves, the bootstrap and the jackknife."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from parcpd.analysis.resampling import Resampling, SplitHalf
from parcpd.analysis.similarity import aligned, paired
from parcpd.analysis.slices import squares_by_slice
from parcpd.api.constraints import penalty_of
from parcpd.api.diagnose import with_data
from parcpd.api.fit import fit, problem_of, require_feasible
from parcpd.api.options import METHODS, Options, refuse_unknown, split_keywords
from parcpd.api.outcome import with_record
from parcpd.api.recorded import recorded_option
from parcpd.api.result import Result
from parcpd.api.settings import Settings, check_options
from parcpd.base.checks import whole_number
from parcpd.base.devices import require_cpu
from parcpd.base.errors import InputError
from parcpd.base.progress import current_progress, progress_display
from parcpd.base.types import Array
from parcpd.data.entry_weights import EntryWeights
from parcpd.data.observed import Observed
from parcpd.data.sparse.sparse_tensor import refuse_sparse
from parcpd.data.streamed.file_block import refuse_streamed
from parcpd.io.objects import tensor_of
from parcpd.model.axis import mode_name, mode_number
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import require_memory
from parcpd.search.policy import POLICY
from parcpd.solve.batch import Refits
from parcpd.solve.driver import drive
from parcpd.solve.methods import Method
from parcpd.solve.phases import Momentum, Phase
from parcpd.solve.problem import Problem
from parcpd.solve.starts import feasible_state, model_of
from parcpd.solve.state import Run
from parcpd.solve.stopping import error_settled
from parcpd.solve.sweep import assessed
from parcpd.terms.least_squares import LeastSquares

FEWEST_SAMPLES = 4
REFIT_SWEEPS, REFIT_TOL = 500, 1e-8
UNDRAWN_WEIGHT = 1e-6  # so that a sample which was not drawn still gets its scores
BOOTSTRAP_STREAM = 104
RECORDED_LEVEL = 0.95


@split_keywords(Options)
def split_half(
    X: Any, rank: int, mode: int | str, options: Options, unknown: list[str]
) -> SplitHalf:
    """Fit the even and the odd samples apart, and compare the two models.

    Components that are real come back in both. Centring and scaling are those of all the samples.

    Parameters
    ----------
    X : Tensor or array_like
        A distributed tensor, which makes the call collective, or an array on this process.
    rank : int
        The number of components.
    mode : int or str
        The mode of the samples.

    Returns
    -------
    SplitHalf
        The match between the halves, and their models.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.01)
    >>> round(parcpd.split_half(X, 2).score, 3)
    1.0
    """
    tensor = tensor_of(X)
    group = tensor.layout.group
    with collective(group, X=tensor, rank=rank, mode=mode, **vars(options)):
        with group.sharing_failure():
            refuse_unknown(unknown)
        if not isinstance(options.init, str):
            raise InputError("halves that start from one model would not be independent")
        if options.checkpoint is not None:
            raise InputError("split_half keeps no checkpoint")
        settings = check_options(tensor, rank, options)
        with progress_display(options.progress and group.index == 0):
            return halves(settings.observed(tensor), settings, mode_number(tensor.axes, mode))


def halves(
    observed: Observed,
    settings: Settings,
    mode: int,
    fit_half: Callable[[Observed, str], Result] | None = None,
) -> SplitHalf:
    """Collective. Only one half is held at a time. Samples with no data belong to neither."""
    samples, progress, models = _samples(observed, mode, "split"), current_progress(), []
    if mode in settings.constraints:  # the halves may be too short for them
        where = f"half of {mode_name(observed.tensor.axes, mode)}"
        penalty_of(settings.constraints[mode], where, len(samples) // 2, settings.rank)
    for name, indices in ("even half", samples[::2]), ("odd half", samples[1::2]):
        half = observed.take(mode, indices.tolist())
        require_feasible(half, settings)
        with progress.within(name):
            if fit_half:
                result = fit_half(half, name)
            else:
                result = fit(half, settings, time.perf_counter(), None, progress)
        models.append(with_record(result, half.tensor, settings).model)
        del half
    return observed.layout.group.from_root(lambda: SplitHalf.of(models[0], models[1], mode))


def bootstrap(
    X: Any,
    model: Any,
    mode: int | str = 0,
    n: int = 200,
    seed: int = 0,
    *,
    mask: Any = None,
    entry_weights: Any = None,
) -> Resampling:
    """Refit a model to samples drawn with replacement, for confidence intervals.

    The fit's loss, constraints, ridge and bound apply, and its centring and scaling stay as found.
    Collective if `X` is distributed.

    Parameters
    ----------
    X : Tensor or array_like
        The data of the fit.
    model : CPModel or Result
        Each refit starts from it.
    mode : int or str
        The mode of the samples.
    n : int
        The number of refits.
    seed : int
        Chooses the samples.
    mask : array_like, Tensor or path, optional
        True where an entry is observed. Pass the one that the fit had.
    entry_weights : array_like, Tensor or path, optional
        The fit's, unless they came from a file that is still there.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.1)
    >>> len(parcpd.bootstrap(X, parcpd.cp(X, 2), n=20).models)
    20
    """
    with with_data(model, tensor_of(X), mask, entry_weights, mode=mode, n=n, seed=seed) as (
        model,
        observed,
    ):
        assert observed is not None
        return _bootstrap(observed, model, mode_number(model.axes, mode), n, seed)


def jackknife(
    X: Any, model: Any, mode: int | str = 0, *, mask: Any = None, entry_weights: Any = None
) -> Resampling:
    """Refit a model without each sample in turn, for confidence intervals.

    Parameters
    ----------
    X, model, mode, mask, entry_weights
        As for `bootstrap`.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.1)
    >>> len(parcpd.jackknife(X, parcpd.cp(X, 2)).models)
    12
    """
    with with_data(model, tensor_of(X), mask, entry_weights, mode=mode) as (model, observed):
        assert observed is not None
        number = mode_number(model.axes, mode)
        samples = _samples(observed, number, "resample")
        _require_room(observed, model, len(samples))
        counts = np.zeros((len(samples), model.shape[number]))
        counts[:, samples] = 1 - np.eye(len(samples))
        return _refitted(observed, model, number, counts, "jackknife")


def validate(
    X: Any,
    model: Any,
    mode: int | str = 0,
    n: int = 200,
    seed: int = 0,
    *,
    mask: Any = None,
    entry_weights: Any = None,
) -> CPModel:
    """A copy of the model that records a split-half analysis and 95% bootstrap intervals.

    `diagnose`, `plot` and `report` then show them, and the model's file keeps them.

    Parameters
    ----------
    X, model, mode, n, seed, mask, entry_weights
        As for `bootstrap`.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.1)
    >>> parcpd.diagnose(parcpd.validate(X, parcpd.cp(X, 2), n=20))["replication"].level
    'good'
    """
    with with_data(model, tensor_of(X), mask, entry_weights, mode=mode, n=n, seed=seed) as (
        model,
        observed,
    ):
        assert observed is not None
        number = mode_number(model.axes, mode)
        settings = _settings_of(observed, model)
        if settings.fixed_modes:
            raise InputError("a model with fixed modes replicates by design; use bootstrap")
        refits = _bootstrap(observed, model, number, n, seed)
        split = halves(
            observed, replace(settings, starts=replace(settings.starts, init="random")), number
        )
    others = [k for k in range(len(model.shape)) if k != number]
    # Halves that agree only with each other say nothing for this model.
    own = [paired(model, half, (number,)).scores for half in split.models]
    record = {
        "mode": number,
        "score": split.score,
        "least": min(split.least, float(np.min(own))),
        "refits": len(refits.models),
        "converged": int(refits.converged.sum()),
        "level": RECORDED_LEVEL,
        "intervals": {
            str(k): np.nan_to_num(refits.interval(k, RECORDED_LEVEL)).tolist() for k in others
        },
    }
    return model.changed(metadata=model.metadata | {"validation": record})


def _bootstrap(observed: Observed, model: CPModel, mode: int, n: Any, seed: Any) -> Resampling:
    n, seed = whole_number("n", n, 2), whole_number("seed", seed, 0)
    samples = _samples(observed, mode, "resample")
    _require_room(observed, model, n)
    rng, count = np.random.default_rng([seed, BOOTSTRAP_STREAM]), len(samples)
    counts = np.zeros((n, model.shape[mode]))
    counts[:, samples] = rng.multinomial(count, np.full(count, 1 / count), n)
    return _refitted(observed, model, mode, counts, "bootstrap")


def _refitted(
    observed: Observed, model: CPModel, mode: int, counts: Array, method: str
) -> Resampling:
    require_cpu(observed.tensor.device, "resampling")
    settings, progress = _settings_of(observed, model), current_progress()
    require_feasible(observed, settings)
    bound = POLICY.bound if model.metadata.get("bounded") else 0
    is_plain = observed.is_plain and not any(shape.couples_rows for shape in settings.shapes)
    refit_all = _refits_together if is_plain else _refits_in_turn
    models, converged = [model] * len(counts), np.zeros(len(counts), bool)
    refits = refit_all(observed, settings, model, mode, counts, bound)
    for done, (place, found, settled) in enumerate(refits, 1):
        refit = CPModel(*unit_columns(found), model.axes, None, model.preprocessing)
        models[place] = aligned(refit, paired(model, refit, (mode,)), (mode,))
        converged[place] = settled
        progress.advance(method, done, len(counts), f"{done} of {len(counts)} refits")
    return Resampling(model, models, mode, counts, converged, method)


def _refits_together(
    observed: Observed, settings: Settings, model: CPModel, mode: int, counts: Array, bound: float
) -> Iterator[tuple[int, CPModel, bool]]:
    term = LeastSquares(observed)
    term.use_float64()
    problem = Problem(term, model.rank, settings.penalties(observed), 0, REFIT_SWEEPS, bound=bound)
    start = feasible_state(problem, model)
    start = replace(start, error=term.error(start.weights, start.factors))
    squares = squares_by_slice(observed, observed.pieces(1 / observed.norm))[mode]
    refits = Refits(problem, mode, squares)
    for first in range(0, len(counts), refits.batch_size):
        for place, state, settled in refits.run(start, counts[first : first + refits.batch_size]):
            yield first + place, model_of(term, state), settled


def _refits_in_turn(
    observed: Observed, settings: Settings, model: CPModel, mode: int, counts: Array, bound: float
) -> Iterator[tuple[int, CPModel, bool]]:
    """The counts become weights on the samples."""
    method = Method((Phase("momentum", Momentum(), error_settled),), keeps_best=True)
    settings = replace(settings, tol=REFIT_TOL, max_sweeps=REFIT_SWEEPS)
    for place, drawn in enumerate(np.maximum(counts, UNDRAWN_WEIGHT)):
        weights = (observed.weights or EntryWeights(observed.layout)).along(mode, drawn)
        problem = problem_of(observed.judged_by(observed.loss, weights), settings)
        start = assessed(problem, feasible_state(problem, model))
        run = drive(problem, method, Run.at(start, "momentum", bound=bound))
        yield place, model_of(problem.term, run.best), run.stop is not None


def _settings_of(observed: Observed, model: CPModel) -> Settings:
    """Those that the model records; for a model from elsewhere, plain least squares."""
    recorded = model.metadata.get("options", {})
    if (method := recorded.get("method", "auto")) not in set(METHODS) - {"amdm"}:
        raise InputError(f"refits are by least squares, but this model was fitted by {method}")
    names = "nonnegative", "ridge", "fixed_modes", "seed", "center", "scale"
    options = Options(
        loss=recorded_option(model, "loss"),
        constraints=recorded_option(model, "constraints"),
        init=model.changed(preprocessing=None),
        **{k: recorded[k] for k in names if k in recorded},
    )
    return check_options(observed.tensor, model.rank, options)


def _samples(observed: Observed, mode: int, verb: str) -> Array:
    samples = np.flatnonzero(observed.per_slice[mode])
    if len(samples) < FEWEST_SAMPLES:
        raise InputError(
            f"{mode_name(observed.tensor.axes, mode)} has too few samples to {verb}: "
            f"{len(samples)} with data, where {FEWEST_SAMPLES} are needed; name another as mode"
        )
    return samples


def _require_room(observed: Observed, model: CPModel, count: int) -> None:
    if observed.tensor.storage == "sparse":
        refuse_sparse("validate, the bootstrap and the jackknife, unlike split_half,")
    if observed.tensor.storage == "streamed":
        refuse_streamed("the bootstrap and the jackknife")
    size = 16 * count * (model.rank + 1) * sum(model.shape) + observed.tensor.block.nbytes
    require_memory(observed.layout.group, size, f"keeping {count:,} refits")
