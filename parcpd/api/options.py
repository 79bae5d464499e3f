"""The options of a fit, checked."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

from parcpd import defaults
from parcpd.api.metrics import Hybrid, Mahalanobis
from parcpd.errors import InputError, non_negative, whole_number
from parcpd.model import CPModel, as_model
from parcpd.parallel.grid import Grid
from parcpd.solve import methods
from parcpd.tensor.dense import Tensor

METHODS = {name: getattr(methods, name) for name in defaults.METHODS}


@dataclass(frozen=True)
class Options:
    rank: int
    method: Any = defaults.METHOD
    init: Any = "random"
    seed: int = 0
    tol: float = defaults.TOL
    max_sweeps: int = defaults.MAX_SWEEPS
    max_seconds: float | None = None
    callback: Any = None
    progress: bool = False

    def record(self) -> dict[str, Any]:
        """The options that shape the result, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        del values["callback"], values["progress"]
        init = "given" if isinstance(self.init, CPModel) else self.init
        return values | {"method": str(self.method), "init": init}

    def phases(self, layout: Grid) -> methods.Method:
        if isinstance(self.method, str):
            return METHODS[self.method](self.rank)
        return self.method.phases(layout)


def check_options(tensor: Tensor, rank: Any, given: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options)][1:]
    for name in given.keys() - names:
        hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, names, 1))
        raise InputError(f"there is no option {name!r}{hint or '; there are ' + ', '.join(names)}")
    options = Options(whole_number("rank", rank, 1), **given)
    if options.callback is not None and not callable(options.callback):
        raise InputError(f"callback must be a function; got {options.callback!r}")
    limit = options.max_seconds
    return replace(
        options,
        method=_check_method(options.method, tensor, options.rank),
        init=_check_init(options.init, tensor, options.rank),
        seed=whole_number("seed", options.seed, 0),
        tol=non_negative("tol", options.tol),
        max_sweeps=whole_number("max_sweeps", options.max_sweeps, 0),
        max_seconds=None if limit is None else non_negative("max_seconds", limit),
    )


def _check_method(method: Any, tensor: Tensor, rank: int) -> Any:
    if isinstance(method, Hybrid | Mahalanobis):
        method.check(tensor.shape, rank)
    elif not isinstance(method, str) or method not in METHODS:
        names = ", ".join(map(repr, METHODS))
        raise InputError(f"method must be {names}, a Hybrid or a Mahalanobis; got {method!r}")
    return method


def _check_init(init: Any, tensor: Tensor, rank: int) -> str | CPModel:
    if isinstance(init, str):
        if init not in ("random", "svd"):
            raise InputError(f"init must be 'random', 'svd' or a model; got {init!r}")
        return init
    model = as_model(init, tensor.shape)
    if model.rank != rank:
        raise InputError(f"the starting model has rank {model.rank}, but the fit rank {rank}")
    return model
