"""A fit's options, checked against its tensor and turned into what the search takes."""

from __future__ import annotations

import hashlib
import math
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from parcpd.api.constraints import NonNegative, checked_constraints, name_of, penalty_of
from parcpd.api.losses import checked_loss, loss_name
from parcpd.api.masks import mask_name
from parcpd.api.metric_methods import Hybrid, Mahalanobis
from parcpd.api.options import CHECKPOINT_SECONDS, INITS, METHODS, Options
from parcpd.api.weighting import observed_of
from parcpd.base.checks import non_negative, whole_number
from parcpd.base.devices import require_cpu
from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.data.centring import preprocessed
from parcpd.data.criterion import Criterion
from parcpd.data.entry_weights import EntryWeights
from parcpd.data.measuring import criterion_of
from parcpd.data.observed import Observed
from parcpd.data.sparse.sparse_tensor import refuse_sparse
from parcpd.data.streamed.file_block import refuse_streamed
from parcpd.data.tensor import Tensor
from parcpd.kernels.entry_losses import GAUSSIAN, EntryLoss
from parcpd.model.alignment import matched
from parcpd.model.axis import mode_name, mode_numbers
from parcpd.model.cp_model import CPModel, as_model
from parcpd.model.normal_form import unit_columns
from parcpd.model.preprocessing import Preprocessing
from parcpd.search.checkpoint import Checkpoint
from parcpd.solve.footprint import WHOLE_COPIES, Footprint
from parcpd.solve.lbfgs import PAIRS
from parcpd.solve.penalties import FREE, Fixed, Penalty, Ridge
from parcpd.solve.sparse_footprint import footprint_of
from parcpd.solve.starts import Starts

MAY_CHANGE = ("tol", "max_sweeps", "max_seconds", "mask", "entry_weights")  # two are data


@dataclass(frozen=True)
class Settings:
    options: Options  # as they were given
    rank: int
    starts: Starts
    tol: float
    max_sweeps: int
    max_seconds: float
    nonnegative: tuple[int, ...]
    fixed_modes: tuple[int, ...]
    ridge: float
    effort: float
    center: tuple[int, ...]
    scale: tuple[int, ...]
    loss: EntryLoss
    constraints: dict[int, list[Any]]  # other than those of `nonnegative`
    shapes: tuple[Penalty, ...]  # for each mode, what all its constraints come to
    ridge_weights: Array | None = None  # those of the model with which new samples are scored

    @property
    def gathers(self) -> bool:
        return bool(getattr(self.options, "gather", True))

    def record(self) -> dict[str, Any]:
        """The options that shape the result, as JSON values."""
        init, mask, weights = self.starts.init, self.options.mask, self.options.entry_weights
        return {
            "rank": self.rank,
            "method": str(self.options.method),
            "init": _name_of(init) if isinstance(init, CPModel) else init,
            "n_starts": self.starts.count,
            "seed": self.starts.seed,
            "effort": self.effort,
            "tol": self.tol,
            "max_sweeps": self.max_sweeps,
            "max_seconds": self.max_seconds if self.max_seconds < math.inf else None,
            "nonnegative": list(self.nonnegative),
            "constraints": {str(k): list(map(name_of, c)) for k, c in self.constraints.items()},
            "loss": loss_name(self.loss),
            "entry_weights": None if weights is None else mask_name(weights),
            "ridge": self.ridge,
            "fixed_modes": list(self.fixed_modes),
            "center": list(self.center),
            "scale": list(self.scale),
            "mask": None if mask is None else mask_name(mask),
        }

    def observed(self, tensor: Tensor, known: Preprocessing | None = None) -> Observed:
        """Collective: the entries that the fit sees. It keeps `known` offsets and scales."""
        raw = observed_of(tensor, self.options.mask, self.loss, self.options.entry_weights)
        if isinstance(method := self.options.method, Mahalanobis) and not method.correlated:
            raw = raw.judged_by(
                raw.loss, method.as_weights(raw.weights or EntryWeights(raw.layout))
            )
        if tensor.storage == "sparse" and (self.center or self.scale):
            refuse_sparse("centring and scaling")
        return preprocessed(raw, self.center, self.scale, known)

    def penalties(self, observed: Observed) -> tuple[Penalty, ...]:
        order = observed.tensor.ndim
        shapes = [
            Fixed(None if p.constraint is p else p) if k in self.fixed_modes else p
            for k, p in enumerate(self.shapes)
        ]
        if not self.ridge:
            return tuple(shapes)
        if observed.is_plain:
            # Dividing X by its norm divides the error by norm^2, and the penalty by norm^(2/N).
            norm = observed.norm or 1
            per_factor = norm ** (1 / order - 1)
            strength = self.ridge * per_factor * per_factor
        else:
            criterion = criterion_of(observed)
            norm, strength = criterion.norm, criterion.ridge_strength(self.ridge)
        held = None if self.ridge_weights is None else self.ridge_weights / norm
        return tuple(Ridge(shape, min(strength, 1e100), order, held) for shape in shapes)

    def footprint(self, observed: Observed) -> Footprint:
        is_linear = observed.missing and len(self.fixed_modes) == observed.tensor.ndim - 1
        return footprint_of(
            observed,
            self.rank,
            **method_needs(self.options.method, self.starts.count),
            gathers_rows=any(shape.couples_rows for shape in self.shapes),
            whole_copies=WHOLE_COPIES if self.starts.given else int(self.gathers),
            **({"row_systems": True} if is_linear else {}),
        )

    def checkpoint(self, observed: Observed, **identity: Any) -> Checkpoint | None:
        path, every = self.options.checkpoint, self.options.checkpoint_every
        if path is None:
            return None
        decisive = {name: value for name, value in self.record().items() if name not in MAY_CHANGE}
        every = CHECKPOINT_SECONDS if every is None else every
        if observed.weights and self.options.entry_weights is not None:
            squares = Criterion.of(observed.judged_by(GAUSSIAN, observed.weights))
            identity["entry_weights"] = np.log([squares.stiffness, squares.of_baseline]).tolist()
        return Checkpoint(path, every, observed, {"entry_weights": []} | decisive | identity)


def method_needs(method: Any, starts: int | None) -> dict[str, Any]:
    """The fields of a `Footprint` that the method decides."""
    return {
        "starts": starts or 1,
        "searches": method == "auto",
        "adds_starts": method == "auto" and starts is None,
        "spectral": method not in ("als", "opt", Hybrid(0)),
        "stacked_copies": 4 * PAIRS + 8 if method == "opt" else 0,
    }


def check_options(tensor: Tensor, rank: Any, options: Options) -> Settings:
    """Collective, once the guard has found the arguments the same on every process."""
    rank = whole_number("rank", rank, 1)
    if options.callback is not None and not callable(options.callback):
        raise InputError(f"callback must be a function; got {options.callback!r}")
    if options.checkpoint is not None and not isinstance(options.checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be a path; got {options.checkpoint!r}")
    if options.checkpoint_every is not None:
        non_negative("checkpoint_every", options.checkpoint_every)
        if options.checkpoint is None:
            raise InputError("checkpoint_every needs a checkpoint")
    if isinstance(options.nonnegative, int | np.integer) and not isinstance(
        options.nonnegative, bool
    ):
        raise InputError(
            f"nonnegative={options.nonnegative} could be a mode or a truth value; pass True, False "
            f"or a list of modes, such as [{options.nonnegative}]"
        )
    limit, count = options.max_seconds, options.n_starts
    fixed = _check_modes("fixed_modes", options.fixed_modes, tensor)
    nonnegative = _check_modes("nonnegative", options.nonnegative, tensor)
    loss, constraints = checked_loss(options.loss), checked_constraints(options.constraints, tensor)
    with tensor.layout.group.sharing_failure():  # a user's own constraint is tried out
        shapes = tuple(
            penalty_of(
                [*constraints.get(k, ()), *[NonNegative()] * (k in nonnegative or loss.positive)],
                mode_name(tensor.axes, k),
                tensor.shape[k],
                rank,
            )
            for k in range(tensor.ndim)
        )
    settings = Settings(
        options=options,
        rank=rank,
        starts=Starts(
            # Processes may differ by rounding, and then all take process 0's.
            init=tensor.layout.group.from_root(
                lambda: _check_init(options.init, tensor, rank, fixed)
            ),
            seed=whole_number("seed", options.seed, 0),
            count=None if count is None else whole_number("n_starts", count, 1),
        ),
        tol=non_negative("tol", options.tol),
        max_sweeps=whole_number("max_sweeps", options.max_sweeps, 0),
        max_seconds=math.inf if limit is None else non_negative("max_seconds", limit),
        nonnegative=tuple(mode for mode in nonnegative if mode not in fixed),
        fixed_modes=fixed,
        ridge=non_negative("ridge", options.ridge),
        effort=non_negative("effort", options.effort),
        center=mode_numbers(tensor.axes, options.center, "center"),
        scale=mode_numbers(tensor.axes, options.scale, "scale"),
        loss=loss,
        constraints=dict(sorted(constraints.items())),
        shapes=shapes,
    )
    _check_method(settings, tensor)
    _check_problem(settings, tensor)
    return settings


def _name_of(model: CPModel) -> str:
    numbers = b"".join(array.tobytes() for array in (model.weights, *model.factors))
    return f"the model {hashlib.sha256(numbers).hexdigest()[:12]}"


def _check_method(settings: Settings, tensor: Tensor) -> None:
    method = settings.options.method
    if isinstance(method, Hybrid | Mahalanobis):
        method.check(tensor.shape, settings.rank)
        if isinstance(method, Mahalanobis) and tensor.device == "gpu":
            raise InputError("a Mahalanobis metric is not supported on a GPU; use the CPU")
    elif not isinstance(method, str) or method not in METHODS:
        names = ", ".join(map(repr, METHODS))
        raise InputError(f"method must be {names}, a Hybrid or a Mahalanobis; got {method!r}")
    if not 0.1 <= settings.effort <= 1000:
        raise InputError(f"effort must be from 0.1 to 1000; got {settings.effort:g}")
    if settings.effort != 1 and method != "auto":
        raise InputError(f"effort belongs to the method 'auto'; give {method} n_starts instead")
    if isinstance(method, Mahalanobis) and tensor.storage == "streamed":
        refuse_streamed("a Mahalanobis metric")
    least_squares = method in ("auto", "als", "hybrid", "opt", Hybrid(0))
    free = [shape for k, shape in enumerate(settings.shapes) if k not in settings.fixed_modes]
    restricted = [shape for shape in free if shape is not FREE]
    is_shaped = any(shape.couples_rows for shape in settings.shapes)
    has_weights = settings.options.entry_weights is not None
    is_diagonal = isinstance(method, Mahalanobis) and not method.correlated
    needs = {
        f"the {settings.loss.name} loss": settings.loss != GAUSSIAN,
        "entry_weights": has_weights and not is_diagonal,
        "such constraints": is_shaped,
    }
    for name in (name for name, is_needed in needs.items() if is_needed):
        if method not in ("auto", "als"):
            raise InputError(f"method {method!r} does not support {name}; use 'auto' or 'als'")
    if (restricted or settings.ridge) and not least_squares:
        name = "non-negativity" if restricted else "ridge"
        raise InputError(f"{name} is defined for least squares, which {method} does not end in")
    if restricted and method == "opt":
        raise InputError("method 'opt' does not support non-negativity; use 'auto' or 'als'")
    if is_shaped:
        require_cpu(tensor.device, "constraints other than non-negativity")


def _check_problem(settings: Settings, tensor: Tensor) -> None:
    loss, init = settings.loss, settings.starts.init
    if (settings.center and loss.domain) or (settings.scale and loss.degree not in (0, 2)):
        raise InputError(
            f"the {loss.name} loss describes the data as they are, so they cannot be centred or "
            "scaled; entry_weights can balance the slices"
        )
    for mode in settings.fixed_modes:
        assert isinstance(init, CPModel)
        if mode in settings.constraints or loss.positive:
            A = unit_columns(init)[1][mode]
            project = partial(settings.shapes[mode].project, A)
            if not np.allclose(tensor.layout.group.from_root(project), A, 0, 1e-8):
                cause = (
                    "its constraints" if mode in settings.constraints else f"the {loss.name} loss"
                )
                raise InputError(f"the factor of fixed mode {mode} is ruled out by {cause}")


def _check_modes(name: str, modes: Any, tensor: Tensor) -> tuple[int, ...]:
    if modes is None or isinstance(modes, bool | np.bool_):
        return tuple(range(tensor.ndim)) if modes else ()
    return tuple(sorted(mode_numbers(tensor.axes, modes, name)))


def _check_init(init: Any, tensor: Tensor, rank: int, fixed: tuple[int, ...]) -> str | CPModel:
    if len(fixed) == tensor.ndim:
        raise InputError("every mode is fixed, so there is nothing to fit")
    if isinstance(init, str):
        if init not in INITS:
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
    if fixed and model.preprocessing:
        raise InputError("the model's data were centred or scaled; score new samples with project")
    model = matched(model, tensor.axes, fixed)
    for mode in fixed:
        if not model.factors[mode].any(axis=0).all():
            raise InputError(f"fixed mode {mode} has a column of zeros")
    return model
