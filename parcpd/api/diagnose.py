"""Diagnostics that compare a model with its data. NaN and masked entries are left out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from parcpd.alignment import reordered, require_aligned
from parcpd.api.masks import as_mask
from parcpd.diagnostics import findings
from parcpd.diagnostics.consistency import consistency, obstacle
from parcpd.diagnostics.findings import Diagnosis, Finding
from parcpd.diagnostics.residuals import Observed
from parcpd.diagnostics.slices import errors_by_slice, outlying, resolution
from parcpd.errors import InputError
from parcpd.model import Array, Axis, CPModel, as_model
from parcpd.parallel.threads import sized_threads
from parcpd.tensor.create import as_tensor


def core_consistency(X: Any, model: Any, *, mask: Any = None) -> float:
    """In percent: near 100 if the rank suits the data, and low or negative if it is too high.

    Gaps take the model's values. Where the figure would be meaningless, as when a mode is shorter
    than the rank, an `InputError` says why.
    """
    model, observed = with_data(model, X, mask)
    if reason := observed.layout.group.from_root(lambda: obstacle(model)):
        raise InputError(f"there is no core consistency: {reason}")
    with sized_threads(observed.layout.group):
        return consistency(observed, model)


def slice_errors(X: Any, model: Any, *, mask: Any = None) -> list[Array]:
    """For each mode, each slice's RMS residual over the RMS entry of the whole tensor.

    An ordinary slice is near the relative error. One with no observed entry is NaN.
    """
    model, observed = with_data(model, X, mask)
    with sized_threads(observed.layout.group):
        return errors_by_slice(observed, model)


def diagnose(model: Any, X: Any = None, *, mask: Any = None) -> Diagnosis:
    """Every diagnostic, with a verdict. Collective if `X` is a distributed tensor."""
    return diagnosis_of(*with_optional_data(model, X, mask))


def with_data(model: Any, X: Any, mask: Any) -> tuple[CPModel, Observed]:
    """Collective: the checked model, with the data's axes where it has none, and the data."""
    tensor = as_tensor(X)
    group = tensor.layout.group
    with group.sharing_failure():
        model = reordered(as_model(model, tensor.shape), tensor.axes)
        require_aligned("the model", model.axes, tensor.axes)
    group.require_same("mask", mask is None)
    group.require_close("model", [model.weights, *model.factors])
    pairs = zip(model.axes, tensor.axes, strict=True)
    model.axes = tuple(theirs if own == Axis() else own for own, theirs in pairs)
    with sized_threads(group):
        return model, Observed(tensor, as_mask(mask, tensor))


def with_optional_data(model: Any, X: Any, mask: Any) -> tuple[CPModel, Observed | None]:
    if X is not None:
        return with_data(model, X, mask)
    if mask is not None:
        raise InputError("a mask needs the data that it belongs to")
    return as_model(model), None


def diagnosis_of(model: CPModel, observed: Observed | None) -> Diagnosis:
    if observed is None:
        core = findings.on_consistency(None, obstacle(model))
        unchecked = Finding("unknown", findings.NO_DATA)
        return Diagnosis(_findings(model, findings.on_error(model, None), core, unchecked))
    group = observed.layout.group
    exact = resolution(observed.tensor.dtype)
    with sized_threads(group):
        reason = group.from_root(lambda: obstacle(model))
        core = findings.on_consistency(None if reason else consistency(observed, model), reason)
        errors = errors_by_slice(observed, model)

    def judge() -> dict[str, Finding]:
        error = math.sqrt(np.nansum(errors[0] ** 2 * observed.per_slice[0]) / observed.count)
        outliers = findings.on_outliers(model, errors, [outlying(e, exact) for e in errors])
        return _findings(model, findings.on_error(model, error, exact), core, outliers)

    return Diagnosis(group.from_root(judge), errors)


def _findings(model: CPModel, error: Finding, core: Finding, slices: Finding) -> dict[str, Finding]:
    found = {
        "error": error,
        "convergence": findings.on_convergence(model),
        "agreement": findings.on_starts(model),
        "degeneracy": findings.on_degeneracy(model),
        "condition_number": findings.on_condition(model),
        "core_consistency": core,
        "outliers": slices,
    }
    if notes := model.metadata.get("warnings"):
        verdict = f"The fit warned that {'; and '.join(notes)}."
        found["warnings"] = Finding("caution", verdict, notes)
    return found
