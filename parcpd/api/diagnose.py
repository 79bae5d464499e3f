"""Diagnostics that compare a model with its data. NaN and masked entries are left out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from parcpd.analysis import findings
from parcpd.analysis.consistency import consistency, obstacle
from parcpd.analysis.findings import Diagnosis, Finding
from parcpd.analysis.gaps import gaps_of
from parcpd.analysis.slices import Slices, errors_by_slice
from parcpd.api.losses import checked_loss
from parcpd.api.recorded import recorded_option, recorded_weights
from parcpd.api.weighting import observed_of
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.observed import Observed
from parcpd.io.objects import tensor_of
from parcpd.model.alignment import matched
from parcpd.model.axis import mode_number
from parcpd.model.cp_model import CPModel, as_model
from parcpd.model.labelled import mode_keys
from parcpd.parallel.group import ALONE
from parcpd.parallel.guard import collective


def core_consistency(X: Any, model: Any, *, mask: Any = None) -> float:
    """In percent: near 100 if the rank suits the data, and low or negative if it is too high.

    Missing entries take the model's values. Where the figure would be meaningless, as when a mode
    is shorter than the rank, an `InputError` says why.

    Parameters
    ----------
    X : Tensor or array_like
        The data.
    model : CPModel, or a (weights, factors) pair
        Of the data's shape.
    mask : array_like, Tensor or path, optional
        True where an entry is observed. Pass the one that the fit had.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((9, 8, 7), rank=2, noise=0.01)
    >>> round(parcpd.core_consistency(X, planted))
    100
    """
    with with_data(model, tensor_of(X), mask) as (model, observed):
        assert observed is not None
        if reason := observed.layout.group.from_root(lambda: obstacle(model, observed)):
            raise InputError(f"there is no core consistency: {reason}")
        return consistency(observed, model)


def slice_errors(X: Any, model: Any, *, mask: Any = None, entry_weights: Any = None) -> list[Array]:
    """For each mode, each slice's RMS residual over the RMS entry of the whole tensor.

    An ordinary slice is near the relative error. One with no observed entry is NaN. For a model
    with another loss or with weights, the residuals are those of the deviance.

    Parameters
    ----------
    X : Tensor or array_like
        The data.
    model : CPModel, or a (weights, factors) pair
        Of the data's shape.
    mask : array_like, Tensor or path, optional
        True where an entry is observed. Pass the one that the fit had.
    entry_weights : array_like, Tensor or path, optional
        The fit's, unless they came from a file that is still there.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((9, 8, 7), rank=2, noise=0.01)
    >>> [len(errors) for errors in parcpd.slice_errors(X, planted)]
    [9, 8, 7]
    """
    with with_data(model, tensor_of(X), mask, entry_weights) as (model, observed):
        assert observed is not None
        return errors_by_slice(observed, model)


def diagnose(
    model: Any, X: Any = None, *, mask: Any = None, entry_weights: Any = None, mode: int | str = 0
) -> Diagnosis:
    """Every diagnostic, with a verdict. Collective if `X` is a distributed tensor.

    Parameters
    ----------
    model : CPModel, or a (weights, factors) pair
        A fitted model also brings the record of its fit.
    X : Tensor or array_like, optional
        The data. Without them, the findings that need them are "unknown".
    mask : array_like, Tensor or path, optional
        True where an entry is observed. Pass the one that the fit had.
    entry_weights : array_like, Tensor or path, optional
        The fit's, unless they came from a file that is still there.
    mode : int or str
        The mode of the samples, whose leverage is judged.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((9, 8, 7), rank=2, noise=0.01)
    >>> parcpd.diagnose(parcpd.cp(X, 2).model, X)["degeneracy"].level
    'good'
    """
    with with_data(model, X, mask, entry_weights, mode=mode) as (model, observed):
        slices = Slices.of(observed, model) if observed else None
        return diagnosis_of(model, observed, slices, mode_number(model.axes, mode))


@contextmanager
def with_data(
    model: Any, X: Any, mask: Any, entry_weights: Any = None, **others: Any
) -> Iterator[tuple[CPModel, Observed | None]]:
    """Open a call: the checked model, with the data's axes where it has none, and any data."""
    if X is None:
        if mask is not None or entry_weights is not None:
            what = "a mask" if mask is not None else "entry_weights"
            raise InputError(f"{what} needs the data that it belongs to")
        yield as_model(model), None
        return
    tensor = tensor_of(X)
    group = tensor.layout.group
    with collective(group, X=tensor, model=model, mask=mask, entry_weights=entry_weights, **others):
        model = matched(as_model(model, tensor.shape), tensor.axes)
        pairs = zip(model.axes, tensor.axes, strict=True)
        model.axes = tuple(own.completed_by(theirs) for own, theirs in pairs)
        loss = checked_loss(recorded_option(model, "loss"))
        weights = recorded_weights(model, entry_weights, group)
        observed = observed_of(tensor, mask, loss, weights).under(model.preprocessing).measured()
        observed.require_signal()
        yield model, observed


def diagnosis_of(
    model: CPModel, observed: Observed | None, slices: Slices | None, sample_mode: int
) -> Diagnosis:
    group, fit = observed.layout.group if observed else ALONE, model.metadata
    reason = group.from_root(lambda: obstacle(model, observed))
    core = consistency(observed, model) if observed and not reason else None
    fixed = fit.get("options", {}).get("fixed_modes", ())
    gaps = gaps_of(observed, model, fixed) if observed else None
    missing = observed.tensor.size - observed.count if observed else fit.get("missing")

    is_deviance = fit.get("explained") is not None and not (observed and observed.is_plain)

    def judge() -> dict[str, Finding]:
        on_gaps = findings.on_gaps(model, gaps, missing)
        found = {
            "error": (findings.on_deviance if is_deviance else findings.on_error)(model, slices),
            "convergence": findings.on_convergence(model),
            "agreement": findings.on_starts(model),
            "degeneracy": findings.on_degeneracy(model),
            "gaps": on_gaps,
            "condition_number": findings.on_condition(model, on_gaps),
            "core_consistency": findings.on_consistency(core, reason),
            "outliers": findings.on_outliers(model, slices, sample_mode),
            "leverage": findings.on_leverage(model, sample_mode),
        }
        if "validation" in fit:
            found["replication"] = findings.on_replication(model)
        if notes := fit.get("warnings"):
            verdict = f"The fit warned that {'; and '.join(notes)}."
            found["warnings"] = Finding("caution", verdict, notes)
        return found

    found, axis = group.from_root(judge), model.axes[sample_mode]
    flagged = [
        found[name].value[sample_mode] for name in ("leverage", "outliers") if found[name].value
    ]
    scale = axis.labels or axis.values or range(model.shape[sample_mode])
    suspects = [scale[i] for i in dict.fromkeys(chain(*flagged))]
    key = mode_keys(model.axes)[sample_mode]
    return Diagnosis(found, slices.errors if slices else None, {key: suspects})
