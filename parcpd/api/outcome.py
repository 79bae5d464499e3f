"""From the end of a search to what the user is told."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from parcpd.analysis.degeneracy import is_degenerate
from parcpd.analysis.gaps import gaps_of
from parcpd.api.constraints import OWN
from parcpd.api.losses import loss_name
from parcpd.api.result import Result
from parcpd.api.settings import Settings
from parcpd.base.text import counted
from parcpd.base.version import __version__
from parcpd.data.measuring import criterion_of
from parcpd.data.sample import Sample
from parcpd.data.tensor import Tensor
from parcpd.kernels.entry_losses import GAUSSIAN, Bernoulli
from parcpd.model.cp_model import CPModel
from parcpd.model.distributed_model import DistributedModel
from parcpd.model.normal_form import TIE, arrange, canonical, singular_form
from parcpd.parallel.long_rows import column_signs
from parcpd.search.candidates import Candidates
from parcpd.search.monitor import Monitor
from parcpd.search.policy import POLICY
from parcpd.solve.driver import outcome
from parcpd.solve.penalties import ridge_that_removes
from parcpd.solve.problem import Problem
from parcpd.solve.starts import model_of
from parcpd.solve.state import State, Stop
from parcpd.solve.stopping import DEGENERATE
from parcpd.solve.sweep import assessed
from parcpd.terms.least_squares import LeastSquares

# A component under this fraction of the error changes that in its twelfth digit, and is dead.
DEAD_WEIGHT = 1e-6
BOUNDED = "; components would have diverged, so their size was bounded"
DIVERGING = (
    "components grow and cancel without end, and a bound on their size would raise the error by "
    f"over {POLICY.bound_cost:.1%}, so none was applied. They cannot be interpreted; try a lower "
    "rank, centring or a constraint"
)
UNBOUNDED = (
    "components grow without end while the loss has all but stopped falling, so they cannot be "
    "interpreted; try a lower rank, a ridge or a constraint"
)
CERTAIN_LOGIT = 25  # odds of 1e11, which no tensor has the entries to show
SEPARATED = (
    "the model is certain of {:.1%} of the entries: it parts their zeros from their ones, so its "
    "size there is arbitrary. Try a lower rank or a ridge"
)
NOT_UNIQUE = (
    "the components of a matrix are not unique: any mixture of them fits as well, so interpret "
    "only the space that they span, or constrain them"
)


def result_of(
    problem: Problem, candidates: Candidates, monitor: Monitor, settings: Settings
) -> Result:
    """Collective. Its model is a `DistributedModel` where the whole of it was not needed."""
    run, term, init = candidates.best, problem.term, settings.starts.init
    assert run is not None
    stop = candidates.stop or monitor.stop or Stop(f"reached max_sweeps ({problem.max_sweeps})")
    state = outcome(problem, run)
    unsigned = [k for k in problem.modes if not problem.penalties[k].signed]
    fixed = {k: init.factors[k] for k in settings.fixed_modes} if isinstance(init, CPModel) else {}
    is_singular = problem.is_free_matrix and settings.options.method == "auto" and stop.converged
    is_shared = term.layout.group.size > 1 and term.tensor.storage != "sparse"
    model: Any
    if is_shared and term.observed.is_plain and not (fixed or is_singular):
        model = _spread_model(term, state, unsigned)
    else:
        model = singular_form(model_of(term, state)) if is_singular else model_of(term, state)
        if is_singular and problem.is_penalised:  # the weights have changed
            rows = term.layout.own_rows(model.factors)
            state = assessed(problem, State(model.weights / term.norm, rows))
        model = canonical(model, unsigned, fixed)
    axes = [
        replace(axis, unobserved=(term.missing and term.missing.empty_slices(mode)) or None)
        for mode, axis in enumerate(term.tensor.axes)
    ]
    models = [model, *(canonical(each, unsigned, fixed) for each in candidates.others)]
    for each in models:
        each.axes, each.preprocessing = tuple(axes), term.observed.preprocessing
    return Result(
        model=model,
        models=models,
        rel_error=state.error,
        seconds=monitor.clock(),
        converged=stop.converged,
        stop_reason=stop.reason + (BOUNDED if candidates.bounded else ""),
        interrupted=stop.interrupted,
        n_starts=candidates.tally.starts,
        agreeing_starts=candidates.tally.agreeing,
        degenerate=is_degenerate(model) or stop == DEGENERATE or candidates.bounded,
        bounded=candidates.bounded,
        shared_core=candidates.tally.shared_core,
        missing=term.missing.count if term.missing else 0,
        warnings=_warnings(problem, state, model, settings, stop) if run.history else [],
        history=list(run.history),
        objective=problem.covariance.objective(state.weights, state.factors)
        if problem.covariance
        else term.objective(state.loss),
        loss=loss_name(term.observed.loss),
        explained=None if term.observed.is_plain else _explained(problem, state),
    )


def _spread_model(term: LeastSquares, state: State, unsigned: list[int]) -> DistributedModel:
    layout = term.layout
    rows = [layout.slabs[mode].broadcast_array(A.copy()) for mode, A in enumerate(state.factors)]
    weights = layout.group.broadcast(state.weights) * term.norm
    weights = arrange(weights, rows, lambda k: column_signs(layout, k, rows[k], TIE), unsigned, {})
    return DistributedModel(layout, weights, rows)


def _explained(problem: Problem, state: State) -> float:
    criterion = criterion_of(problem.term.observed)
    misfit = problem.term.misfit(state.error, state.weights, state.factors)
    return 1 - (misfit / (criterion.misfit(criterion.of_baseline) or 1)) ** 2


def _warnings(
    problem: Problem, state: State, model: CPModel, settings: Settings, stop: Stop
) -> list[str]:
    notes = [NOT_UNIQUE] if problem.is_free_matrix and problem.rank > 1 and stop.converged else []
    observed = problem.term.observed
    if isinstance(observed.loss, Bernoulli):
        extreme = np.mean(np.abs(model.at(Sample.of(observed).indices.T)) > CERTAIN_LOGIT)
        notes += [SEPARATED.format(extreme)] if extreme > 1e-3 else []
    if stop == DEGENERATE:
        notes.append(DIVERGING if observed.loss == GAUSSIAN else UNBOUNDED)
    notes += gaps_of(problem.term.observed, model, settings.fixed_modes, thorough=False).faults
    # Under another loss, outliers or a link part the error from the components' sizes.
    size = state.error if observed.is_plain else state.weights.max() * min(state.loss, 1)
    dead = int((state.weights <= DEAD_WEIGHT * size).sum())
    if dead and settings.ridge and observed.is_plain:
        most = ridge_that_removes(problem.term.norm, len(state.factors))
        notes.append(
            f"ridge={settings.ridge:g} removed {dead} of {counted(problem.rank, 'component')}. "
            f"The ridge is in the data's units: above {most:.2g} it removes even a component as "
            f"large as the whole tensor, and about {most / 1000:.1g} suits these data"
        )
    elif dead and state.error > 100 * problem.term.eps**0.5 and not settings.fixed_modes:
        notes.append(
            f"{dead} of {counted(problem.rank, 'component')} ended with no weight; try a lower rank"
        )
    return notes


def with_record(result: Result, tensor: Tensor, settings: Settings) -> Result:
    """The result, with the record of its fit in its model's metadata."""
    result.model.metadata = result.summary() | {
        "options": settings.record(),
        "history": [vars(record) for record in result.history],
        "source": tensor.source,
        "read_options": tensor.read_options,
        "shape": list(tensor.shape),
        "dtype": tensor.dtype.name,
        "device": tensor.device,
        "storage": tensor.storage,
        "grid": list(tensor.grid),
        "processes": tensor.layout.group.size,
        "versions": {"parcpd": __version__, "numpy": np.__version__},
    }
    result.model.own_options = {
        name: getattr(settings.options, name)
        for name in ("loss", "constraints")
        if f"'{OWN}:" in repr(result.model.metadata["options"][name])
    }
    return result
