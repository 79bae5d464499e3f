"""The fit."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parcpd.api.options import Options, check_options
from parcpd.api.progress import progress_display
from parcpd.model import CPModel, canonical
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads
from parcpd.solve.driver import drive, outcome
from parcpd.solve.footprint import fit_bytes
from parcpd.solve.starts import model_of, starting_state
from parcpd.solve.state import Run, Stop, Sweep
from parcpd.solve.sweep import Problem
from parcpd.solve.watch import Watch
from parcpd.tensor.create import as_tensor
from parcpd.tensor.dense import Tensor
from parcpd.tensor.target import Target, require_fittable
from parcpd.version import __version__


@dataclass(frozen=True)
class Result:
    """The outcome of `cp`, the same on every process."""

    model: CPModel
    rel_error: float
    seconds: float
    converged: bool
    stop_reason: str
    history: list[Sweep] = field(repr=False)

    @property
    def fit(self) -> float:
        return 1 - self.rel_error

    @property
    def sweeps(self) -> int:
        return len(self.history)

    def summary(self) -> dict[str, Any]:
        names = ("rel_error", "fit", "sweeps", "seconds", "converged", "stop_reason")
        return {name: getattr(self, name) for name in names}


def cp(X: Any, rank: int, **options: Any) -> Result:
    """Fit a CP model of `rank` components to a distributed tensor, or to an array on this process.

    Options, described in docs/python.md:

    - method: "als", "amdm", "hybrid", "opt", `Hybrid(threshold)` or `Mahalanobis(metrics)`.
    - init: "random", "svd" or a model; seed chooses the random numbers.
    - tol, max_sweeps, max_seconds: when to stop; tol=0 turns the convergence test off.
    - callback: called with each `Sweep`; True on any process stops the fit.
    - progress: True shows the sweeps on standard error.
    """
    began = time.perf_counter()
    tensor = as_tensor(X)
    group = tensor.layout.group
    with group.sharing_failure():
        checked = check_options(tensor, rank, options)
    group.require_same("options", checked.record())
    require_fittable(tensor)
    require_memory(group, fit_bytes(tensor, checked.rank), f"a fit of rank {checked.rank}")
    with sized_threads(group):
        result = _fit(tensor, checked, began)
    result.model.metadata = _metadata(tensor, checked, result)
    return result


def _fit(tensor: Tensor, options: Options, began: float) -> Result:
    group, method = tensor.layout.group, options.phases(tensor.layout)
    problem = Problem(Target(tensor, method.across_sweeps), options.tol)
    start = starting_state(problem.target, options.rank, options.init, options.seed, 0)
    run = Run(start, start)
    with progress_display(options.progress and group.index == 0, options.max_sweeps) as show:
        watch = Watch(group, began, options.max_seconds, options.callback, show)
        drive(problem, method, run, options.max_sweeps, watch.clock, watch.after_sweep)
    stop = run.stop or watch.stop or Stop(f"reached max_sweeps ({options.max_sweeps})")
    state = outcome(problem, method, run)
    model = canonical(model_of(problem.target, state))
    seconds, history = group.broadcast((watch.clock(), run.history))
    return Result(model, state.error, seconds, stop.converged, stop.reason, history)


def _metadata(tensor: Tensor, options: Options, result: Result) -> dict[str, Any]:
    return result.summary() | {
        "options": options.record(),
        "history": [vars(record) for record in result.history],
        "source": tensor.source,
        "shape": list(tensor.shape),
        "dtype": tensor.dtype.name,
        "grid": list(tensor.grid),
        "processes": tensor.layout.group.size,
        "versions": {"parcpd": __version__, "numpy": np.__version__},
    }
