"""Scoring new samples with a model."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from parcpd.api.constraints import L1, NonNegative, Smooth, checked_constraints
from parcpd.api.fit import fit, require_feasible
from parcpd.api.options import Options
from parcpd.api.outcome import with_record
from parcpd.api.recorded import recorded_option
from parcpd.api.result import Result
from parcpd.api.settings import check_options
from parcpd.base.errors import InputError
from parcpd.base.progress import SILENT
from parcpd.base.text import shape_text
from parcpd.data.create import as_tensor
from parcpd.data.tensor import Tensor
from parcpd.io.objects import labelled, sparse_listing, tensor_of
from parcpd.model.alignment import matched
from parcpd.model.axis import Axis, mode_number
from parcpd.model.cp_model import CPModel, as_model
from parcpd.model.normal_form import unit_columns
from parcpd.parallel.guard import collective


def project(
    model: Any, X: Any, mode: int | str = 0, *, mask: Any = None, entry_weights: Any = None
) -> Result:
    """Score new samples: fit their rows of one factor, while the other factors stay fixed.

    The fit's loss, constraints, ridge, centring and scaling apply. Collective if `X` is
    distributed.

    Parameters
    ----------
    model : CPModel or Result
        The model of the earlier samples.
    X : Tensor or array_like
        The new samples, or a single one without that mode. In the other modes they must have the
        model's labels or values, in any order.
    mode : int or str
        The mode of the samples.
    mask : array_like, Tensor or path, optional
        True where an entry is observed.
    entry_weights : array_like, Tensor or path, optional
        Those of the new entries. They are needed if the fit had any.

    Returns
    -------
    Result
        Its `model.scores(mode)` is on the scale of the original model's.

    Examples
    --------
    >>> model = parcpd.CPModel(None, [np.ones((4, 1)), np.ones((3, 1)), np.ones((2, 1))])
    >>> parcpd.project(model, np.full((1, 3, 2), 5.0)).model.scores().round(9).tolist()
    [[5.0]]
    """
    began = time.perf_counter()
    tensor = X if isinstance(X, Tensor) else _with_sample_mode(X, as_model(model), mode)
    group = tensor.layout.group
    with collective(
        group, model=model, X=tensor, mode=mode, mask=mask, entry_weights=entry_weights
    ):
        model = as_model(model)
        mode = mode_number(model.axes, mode)
        fixed = [k for k in range(len(model.shape)) if k != mode]
        if len(model.shape) != tensor.ndim:
            shapes = shape_text(model.shape), shape_text(tensor.shape)
            raise InputError("the model has shape {}, but the new samples {}".format(*shapes))
        model, recorded = matched(model, tensor.axes, fixed), model.metadata.get("options", {})
        if recorded.get("entry_weights") and entry_weights is None:
            raise InputError(
                "the fit had entry weights, so the new samples need entry_weights too; 1 weighs "
                "all alike"
            )
        constraints = checked_constraints(recorded_option(model, "constraints"), tensor)
        options = Options(
            loss=recorded_option(model, "loss"),
            entry_weights=entry_weights,
            constraints={k: _for_new_rows(c, k == mode) for k, c in constraints.items()},
            method="als",
            init=CPModel(model.weights, model.factors, model.axes),
            fixed_modes=fixed,
            nonnegative=[mode] if mode in recorded.get("nonnegative", ()) else [],
            ridge=recorded.get("ridge", 0),
            center=list(model.preprocessing.offsets),
            scale=list(model.preprocessing.scales),
            tol=1e-14,
            mask=mask,
        )
        settings = check_options(tensor, model.rank, options)
        settings = replace(settings, ridge_weights=np.abs(unit_columns(model)[0]))
        observed = settings.observed(tensor, model.preprocessing.shared_along(mode))
        require_feasible(observed, settings)
        result = fit(observed, settings, began, None, SILENT)
    own = enumerate(zip(result.model.axes, model.axes, strict=True))
    result.model.axes = tuple(
        replace(new, name=new.name or old.name) if k == mode else old for k, (new, old) in own
    )
    return with_record(result, tensor, settings)


def _for_new_rows(constraints: list[Any], are_new: bool) -> list[Any]:
    """What ties a column's rows together says nothing of rows that are added to it.

    In the fixed modes only the penalties still count, since they shrink the scores.
    """
    kinds = (NonNegative,) if are_new else (Smooth, L1)
    return [each for each in constraints if isinstance(each, kinds)]


def _with_sample_mode(X: Any, model: CPModel, mode: int | str) -> Tensor:
    if sparse_listing(X):
        return tensor_of(X)
    values, axes = labelled(X)
    if values.ndim == len(model.shape) - 1:
        mode = mode_number(model.axes, mode)
        values, axes = np.expand_dims(values, mode), axes and (*axes[:mode], Axis(), *axes[mode:])
    return as_tensor(values, axes)
