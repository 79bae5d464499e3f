"""The diagnostics of a model, each with a verdict in plain words."""

from __future__ import annotations

import math
import textwrap
import warnings
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal

import numpy as np

from parcpd.analysis.condition import condition_number
from parcpd.analysis.consistency import CONSISTENT, INCONSISTENT
from parcpd.analysis.degeneracy import congruences, is_degenerate
from parcpd.analysis.gaps import Gaps
from parcpd.analysis.influence import high_leverage, leverage
from parcpd.analysis.resampling import replicates
from parcpd.analysis.slices import Slices
from parcpd.base.text import abridged, explained_text
from parcpd.base.types import Array
from parcpd.model.axis import mode_name
from parcpd.model.cp_model import CPModel

Level = Literal["good", "caution", "problem", "unknown"]

WELL_CONDITIONED, ILL_CONDITIONED = 100, 1e4
SAME_ERROR = 1e-3
MOST_EXPLAINED = 0.75
EXACT = 1e-8
FEW_STARTS = 0.2  # where a smaller share finds a model, a better one may be rarer still
SLICES_NAMED = 5
NO_DATA = "Not checked: it needs the data."
BOUNDED = (
    "at this rank components would grow without limit, so their size was held down at almost no "
    "cost in error. The model describes the data, but single components depend on the bound"
)
SHARED_CORE = "ran on one compressed copy of the tensor, so they are not independent evidence"
REMEDIES = "Try a lower rank, non-negativity or a ridge."


@dataclass(frozen=True)
class Finding:
    level: Level
    verdict: str
    value: Any = None


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` returns. Index it by a finding's name, or print it as a list of verdicts.

    Parameters
    ----------
    findings : dict of str to Finding
        Each has a `level` ("good", "caution", "problem" or "unknown"), a `verdict` in words, and
        the `value` that it rests on.
    slice_errors : list of numpy.ndarray, optional
        For each mode, the relative error of each slice. It is None without the data.
    suspects : dict
        For the mode of the samples, those that are outliers or have high leverage, by name.
        `Tensor.without` takes it.

    Examples
    --------
    >>> diagnosis = parcpd.diagnose(parcpd.CPModel(None, [np.eye(2)] * 3))
    >>> diagnosis["degeneracy"].level
    'good'
    """

    findings: dict[str, Finding]
    slice_errors: list[Array] | None = field(default=None, repr=False)
    suspects: dict[Any, list[Any]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Finding:
        return self.findings[name]

    def __str__(self) -> str:
        lines = (f"{f.level:8} {title(name)}: {f.verdict}" for name, f in self.findings.items())
        return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 9) for line in lines)

    def _repr_html_(self) -> str:
        return self.as_html()

    def as_html(self) -> str:
        rows = (
            f'<tr><th scope="row">{title(name)}</th><td><span class="{finding.level}">'
            f'{finding.level}</span></td><td style="text-align: left">'
            f"{escape(finding.verdict)}</td></tr>"
            for name, finding in self.findings.items()
        )
        return "\n".join(["<table>", *rows, "</table>"])


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def on_error(model: CPModel, slices: Slices | None) -> Finding:
    recorded = model.metadata.get("rel_error")
    error, resolution = (slices.error, slices.resolution) if slices else (recorded, 0)
    if error is None:
        return Finding("unknown", NO_DATA)
    words = f"The relative error is {error:.4g}"
    if error >= 1:
        return Finding("problem", f"{words}: the model is no nearer the data than zero is.", error)
    if recorded is not None and abs(error - recorded) > SAME_ERROR * recorded + resolution:
        words += f", but the fit recorded {recorded:.4g}: the data or the mask are not the fit's."
        return Finding("caution", words, error)
    words += f", which explains {explained_text(error)} of the sum of squares"
    if 1 - error**2 < MOST_EXPLAINED:
        return Finding("caution", f"{words}.", error)
    if slices is None and error > EXACT and not model.preprocessing.offsets:
        return Finding(
            "unknown", f"{words}. Only the data can show if that is just their mean.", error
        )
    if slices and error > resolution and error**2 > (1 - MOST_EXPLAINED) * slices.spread**2:
        words += (
            ", but most of that is the mean of the data: of the variation about it, the model "
            f"explains {explained_text(min(1, error / (slices.spread or error)))}. Try centring."
        )
        return Finding("caution", words, error)
    return Finding("good", f"{words}.", error)


def deviance_text(loss: str, explained: float) -> str:
    name, _, threshold = loss.partition(":")
    what = {
        "gaussian": "weighted sum of squares",
        "huber": f"Huber loss, whose threshold is {float(threshold) if name == 'huber' else 0:.4g}",
        "own": "loss of a constant model, beyond the least possible",
    }.get(name, f"{name.capitalize()} deviance of a constant model")
    return f"explains {explained_text(math.sqrt(1 - explained))} of the {what}"


def on_deviance(model: CPModel, slices: Slices | None) -> Finding:
    """In place of `on_error`, for a fit that is not plain least squares."""
    recorded = model.metadata["explained"]
    explained = 1 - (slices.error / slices.spread) ** 2 if slices and slices.spread else recorded
    words = f"The model {deviance_text(model.metadata['loss'], explained)}"
    if explained <= 0:
        return Finding("problem", f"{words}, so it says nothing.", explained)
    if abs(explained - recorded) > 10 * SAME_ERROR:
        words += (
            f", but the fit recorded {recorded:.1%}: the data, mask or weights are not the fit's."
        )
        return Finding("caution", words, explained)
    words += "."
    if explained < MOST_EXPLAINED:
        return Finding("caution", f"{words} Noise alone may be the cause; try validate.", explained)
    return Finding("good" if slices else "unknown", words, explained)


def on_convergence(model: CPModel) -> Finding:
    converged, reason = (model.metadata.get(key) for key in ("converged", "stop_reason"))
    if converged is None:
        return Finding("unknown", "The model holds no record of its fit.")
    if converged:
        level: Level = "caution" if _is_bounded(model) else "good"
        return Finding(level, f"The fit {reason}.", True)
    return Finding("caution", f"The fit had not converged when it ended ({reason}).", False)


def _is_bounded(model: CPModel) -> bool:
    return bool(model.metadata.get("bounded"))


def _is_degenerate(model: CPModel) -> bool:
    """Only the record can tell of a bounded model, whose components need not look degenerate."""
    return _is_bounded(model) or model.metadata.get("degenerate") or is_degenerate(model)


def agreement(agreeing: int, starts: int, shared_core: bool) -> str:
    words = f"{agreeing} of {starts} starts found this model"
    return f"{words}, but all {SHARED_CORE}" if shared_core and agreeing > 1 else words


def on_starts(model: CPModel) -> Finding:
    starts, agreeing = (model.metadata.get(key, 1) for key in ("n_starts", "agreeing_starts"))
    if starts == 1:
        return Finding("unknown", "No other start is on record, so a better model may exist.")
    shared_core = bool(model.metadata.get("shared_core"))
    words, share = agreement(agreeing, starts, shared_core), agreeing / starts
    if agreeing == 1 or (share < FEW_STARTS and not _is_degenerate(model)):
        words += ". Try more starts; if they still differ, the rank may be too high."
        return Finding("caution", words, share)
    if shared_core:
        return Finding("unknown", f"{words}. To check it, fit by the method als.", share)
    if _is_degenerate(model):
        return Finding("caution", f"{words}, but it is degenerate however many find it.", share)
    return Finding("good", f"{words}, so it is reproducible.", share)


def on_degeneracy(model: CPModel) -> Finding:
    if not _is_degenerate(model):
        return Finding("good", "No components cancel one another.", False)
    if _is_bounded(model):
        return Finding("problem", f"The model is bounded: {BOUNDED}. {REMEDIES}", True)
    cosines = congruences(model)[1]
    first, second = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    words = (
        f"Components grow and cancel one another, most of all {first} and {second} (cosine "
        f"{cosines.min():.3f}), so they mean nothing singly. {REMEDIES}"
    )
    return Finding("problem", words, True)


def on_condition(model: CPModel, gaps: Finding) -> Finding:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as unsettled:
        number = condition_number(model)
    if number == math.inf:
        words = "Infinite, or above 1e7: unless constrained, other components fit as well as these."
        return Finding("problem", words, number)
    figure = f"At least {number:.3g}" if unsettled else f"{number:.3g}"
    if number < WELL_CONDITIONED and not unsettled:
        if _is_bounded(model):
            return Finding("caution", f"{figure}, but it is the bound that keeps it low.", number)
        if gaps.level != "good" and model.metadata.get("missing", gaps.level != "unknown"):
            words = f"{figure}, but that is for complete data: see the finding on the gaps."
            return Finding("unknown" if gaps.level == "unknown" else "caution", words, number)
        return Finding("good", f"{figure}: the data determine the components well.", number)
    level: Level = "caution" if number < ILL_CONDITIONED else "problem"
    words = f"{figure}: a change in the data can move the components that many times as far."
    return Finding(level, words, number)


def on_consistency(value: float | None, obstacle: str | None) -> Finding:
    if value is None:
        return Finding("unknown", f"Not reported: {obstacle}." if obstacle else NO_DATA)
    figure = f"{value:.4g}%"
    if value >= CONSISTENT:
        return Finding("good", f"{figure}: the components do not need to interact.", value)
    if value >= INCONSISTENT:
        return Finding("caution", f"{figure}: borderline. Compare the next lower rank.", value)
    words = f"{figure}: the rank is too high, the components too alike, or the data not CP-like."
    return Finding("problem", words, value)


def on_outliers(model: CPModel, slices: Slices | None, sample_mode: int) -> Finding:
    if slices is None:
        return Finding("unknown", NO_DATA)
    if not any(outliers := slices.outliers(sample_mode)):
        return Finding("good", "No slice fits much worse than the others of its mode.", outliers)
    sentences = []
    for mode, found in enumerate(outliers):
        if found:
            relative = slices.relative(mode)
            worst, median = np.fmax.reduce(relative[found]), np.nanmedian(relative)
            what = "relative error up to" if len(found) > 1 else "relative error"
            figures = f"{what} {worst:.2g}, median {median:.2g}"
            sentences.append(f"In {_listed(model, mode, found)} ({figures}).")
    words = " ".join(["Some slices fit much worse than the rest.", *sentences])
    return Finding("caution", words, outliers)


def on_leverage(model: CPModel, mode: int) -> Finding:
    values, name = leverage(model, mode), mode_name(model.axes, mode)
    high = np.flatnonzero(values > high_leverage(values, model.rank))
    found = high[np.argsort(-values[high], kind="stable")].tolist()
    by_mode: list[list[int]] = [found if k == mode else [] for k in range(len(model.shape))]
    if found:
        words = (
            "Some samples pull on the model far more than the rest. "
            f"In {_listed(model, mode, found)} (leverage up to {values[found[0]]:.2g}, median "
            f"{np.nanmedian(values):.2g}). Unless they are known to be sound, fit without them."
        )
        return Finding("caution", words, by_mode)
    if np.nanmean(values) * 2 >= 1:  # then none can be twice the mean
        return Finding(
            "unknown", f"There are too few slices of {name} for any to stand out.", by_mode
        )
    return Finding(
        "good", f"No slice of {name} pulls on the model much more than the rest.", by_mode
    )


def on_gaps(model: CPModel, gaps: Gaps | None, missing: int | None) -> Finding:
    if missing == 0:
        return Finding("good", "No entry is missing.", [1.0] * model.rank)
    if gaps is None or gaps.support is None:
        return Finding("unknown", NO_DATA)
    if notes := gaps.faults + gaps.doubts:
        words = " ".join(f"{note[0].upper()}{note[1:]}." for note in notes)
        return Finding("problem" if gaps.faults else "caution", words, gaps.support.tolist())
    words = "Every component lies on observed entries, and those link all the slices."
    return Finding("good", words, gaps.support.tolist())


def on_replication(model: CPModel) -> Finding:
    record = model.metadata["validation"]
    score, least = record["score"], record["least"]
    words = (
        f"Models of the two halves of {mode_name(model.axes, record['mode'])} match at {score:.4g}"
    )
    if (unfinished := record["refits"] - record["converged"]) > 0:
        words = f"{unfinished} of {record['refits']} bootstrap refits had not converged. {words}"
    if not replicates(score, least):
        words += f", and one component at only {least:.2g}. Try a lower rank, or look for outliers."
        return Finding("problem", words, score)
    return Finding("good", f"{words}, so the components replicate.", score)


def _listed(model: CPModel, mode: int, indices: list[int]) -> str:
    names = abridged([model.axes[mode].index_name(i) for i in indices], SLICES_NAMED)
    return f"{mode_name(model.axes, mode)}: {names}"
