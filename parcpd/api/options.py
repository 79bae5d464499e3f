"""The options of a fit, checked."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from parcpd import defaults
from parcpd.alignment import reordered, require_aligned
from parcpd.api.masks import mask_name
from parcpd.api.metrics import Hybrid, Mahalanobis
from parcpd.errors import InputError, non_negative, shape_text, whole_number, whole_numbers
from parcpd.model import CPModel, as_model
from parcpd.tensor.dense import Tensor


@dataclass(frozen=True)
class Options:
    rank: int
    method: Any = defaults.METHOD
    init: Any = "random"
    n_starts: int | None = None
    seed: int = 0
    tol: float = defaults.TOL
    max_sweeps: int = defaults.MAX_SWEEPS
    max_seconds: float | None = None
    nonnegative: Any = ()
    ridge: float = 0.0
    fixed_modes: Any = ()
    mask: Any = None
    checkpoint: Any = None
    checkpoint_every: float = defaults.CHECKPOINT_SECONDS
    callback: Any = None
    progress: bool = False

    def record(self) -> dict[str, Any]:
        """The options that shape the result, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        del values["callback"], values["progress"], values["checkpoint"], values["checkpoint_every"]
        return values | {
            "method": str(self.method),
            "init": _name_of(self.init) if isinstance(self.init, CPModel) else self.init,
            "nonnegative": list(self.nonnegative),
            "fixed_modes": list(self.fixed_modes),
            "mask": None if self.mask is None else mask_name(self.mask),
        }


def _name_of(model: CPModel) -> str:
    numbers = b"".join(array.tobytes() for array in (model.weights, *model.factors))
    return f"the model {hashlib.sha256(numbers).hexdigest()[:12]}"


def check_options(tensor: Tensor, rank: Any, given: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options)][1:]
    for name in given.keys() - names:
        close = get_close_matches(name, names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(names)}"
        raise InputError(f"there is no option {name!r}; {hint}")
    options = Options(whole_number("rank", rank, 1), **given)
    if options.callback is not None and not callable(options.callback):
        raise InputError(f"callback must be a function; got {options.callback!r}")
    if options.checkpoint is None and "checkpoint_every" in given:
        raise InputError("checkpoint_every needs a checkpoint")
    if options.checkpoint is not None and not isinstance(options.checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be a path; got {options.checkpoint!r}")
    limit, starts = options.max_seconds, options.n_starts
    fixed = _check_modes("fixed_modes", options.fixed_modes, tensor)
    nonnegative = _check_modes("nonnegative", options.nonnegative, tensor)
    options = replace(
        options,
        init=_check_init(options.init, tensor, options.rank, fixed),
        n_starts=None if starts is None else whole_number("n_starts", starts, 1),
        seed=whole_number("seed", options.seed, 0),
        tol=non_negative("tol", options.tol),
        max_sweeps=whole_number("max_sweeps", options.max_sweeps, 0),
        max_seconds=None if limit is None else non_negative("max_seconds", limit),
        nonnegative=tuple(mode for mode in nonnegative if mode not in fixed),
        ridge=non_negative("ridge", options.ridge),
        fixed_modes=fixed,
        checkpoint_every=non_negative("checkpoint_every", options.checkpoint_every),
    )
    _check_method(options, tensor)
    return options


def _check_method(options: Options, tensor: Tensor) -> None:
    method = options.method
    if isinstance(method, Hybrid | Mahalanobis):
        method.check(tensor.shape, options.rank)
    elif not isinstance(method, str) or method not in defaults.METHODS:
        names = ", ".join(map(repr, defaults.METHODS))
        raise InputError(f"method must be {names}, a Hybrid or a Mahalanobis; got {method!r}")
    least_squares = method in ("auto", "als", "hybrid", "opt", Hybrid(0))
    if (options.nonnegative or options.ridge) and not least_squares:
        name = "non-negativity" if options.nonnegative else "ridge"
        raise InputError(f"{name} is defined for least squares, which {method} does not end in")
    if options.nonnegative and method == "opt":
        raise InputError("method 'opt' does not support non-negativity; use 'auto' or 'als'")


def _check_modes(name: str, modes: Any, tensor: Tensor) -> tuple[int, ...]:
    if modes is None or isinstance(modes, bool | np.bool_):
        return tuple(range(tensor.ndim)) if modes else ()
    modes = whole_numbers(name, [modes] if isinstance(modes, int | np.integer) else modes, 0)
    if (last := max(modes, default=0)) >= tensor.ndim:
        raise InputError(f"{name} names mode {last}, but the modes are 0 to {tensor.ndim - 1}")
    return tuple(sorted(set(modes)))


def _check_init(init: Any, tensor: Tensor, rank: int, fixed: tuple[int, ...]) -> str | CPModel:
    if len(fixed) == tensor.ndim:
        raise InputError("every mode is fixed, so there is nothing to fit")
    if isinstance(init, str):
        if init not in defaults.INITS:
            raise InputError(f"init must be 'random', 'svd' or a model; got {init!r}")
        if fixed:
            raise InputError("fixed_modes needs a model as init, to take those factors from")
        return init
    # With fixed modes the others may differ in length, as when scoring new samples.
    model = as_model(init, None if fixed else tensor.shape)
    if len(model.shape) != tensor.ndim or any(model.shape[k] != tensor.shape[k] for k in fixed):
        raise InputError(
            f"the model has shape {shape_text(model.shape)} and the tensor "
            f"{shape_text(tensor.shape)}, but they must agree in the fixed modes"
        )
    if model.rank != rank:
        raise InputError(f"the starting model has rank {model.rank}, but the fit rank {rank}")
    model = reordered(model, tensor.axes)
    require_aligned("the model", model.axes, tensor.axes, fixed)
    for mode in fixed:
        if not model.factors[mode].any(axis=0).all():
            raise InputError(f"fixed mode {mode} has a column of zeros")
    return model
