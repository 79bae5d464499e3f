"""The diagnostics of a model, each with a verdict in plain words."""

from __future__ import annotations

import math
import textwrap
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from parcpd.diagnostics.condition import condition_number
from parcpd.diagnostics.consistency import CONSISTENT, INCONSISTENT
from parcpd.diagnostics.degeneracy import congruences, is_degenerate
from parcpd.model import Array, Axis, CPModel

Level = Literal["good", "caution", "problem", "unknown"]

WELL_CONDITIONED, ILL_CONDITIONED = 100, 1e4
SAME_ERROR = 1e-3
MOST_EXPLAINED = 75  # percent
SLICES_NAMED = 5
NO_DATA = "Not checked: it needs the data."


@dataclass(frozen=True)
class Finding:
    level: Level
    verdict: str
    value: Any = None


@dataclass(frozen=True)
class Diagnosis:
    """Findings by name, as in `diagnosis["core_consistency"].value`. It prints as a list."""

    findings: dict[str, Finding]
    slice_errors: list[Array] | None = field(default=None, repr=False)

    def __getitem__(self, name: str) -> Finding:
        return self.findings[name]

    def __str__(self) -> str:
        lines = (f"{f.level:8} {title(name)}: {f.verdict}" for name, f in self.findings.items())
        return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 9) for line in lines)


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def mode_name(model: CPModel, mode: int) -> str:
    return model.axes[mode].name or f"mode {mode}"


def index_name(axis: Axis, index: int) -> str:
    if axis.labels:
        return str(axis.labels[index])
    return f"{axis.values[index]:.8g}" if axis.values else str(index)


def on_error(model: CPModel, measured: float | None, resolution: float = 0) -> Finding:
    recorded = model.metadata.get("rel_error")
    error = recorded if measured is None else measured
    if error is None:
        return Finding("unknown", NO_DATA)
    words = f"The relative error is {error:.4g}"
    if error >= 1:
        return Finding("problem", f"{words}: the model is no nearer the data than zero is.", error)
    if recorded is not None and abs(error - recorded) > SAME_ERROR * recorded + resolution:
        words += f", but the fit recorded {recorded:.4g}: the data or the mask are not the fit's."
        return Finding("caution", words, error)
    share = math.floor(1e4 * (1 - error**2)) / 100
    words += f", which explains {share:g}% of the sum of squares."
    return Finding("good" if share >= MOST_EXPLAINED else "caution", words, error)


def on_convergence(model: CPModel) -> Finding:
    converged, reason = (model.metadata.get(key) for key in ("converged", "stop_reason"))
    if converged is None:
        return Finding("unknown", "The model holds no record of its fit.")
    if converged:
        return Finding("good", f"The fit {reason}.", True)
    return Finding("caution", f"The fit had not converged when it ended ({reason}).", False)


def on_starts(model: CPModel) -> Finding:
    starts, agreeing = (model.metadata.get(key, 1) for key in ("n_starts", "agreeing_starts"))
    if starts == 1:
        return Finding("unknown", "No other start is on record, so a better model may exist.")
    words = f"{agreeing} of {starts} starts found this model"
    if agreeing > 1:
        return Finding("good", f"{words}, so it is reproducible.", agreeing / starts)
    words += ". Try more starts; if they still differ, the rank may be too high."
    return Finding("caution", words, 1 / starts)


def on_degeneracy(model: CPModel) -> Finding:
    if not (model.metadata.get("degenerate") or is_degenerate(model)):
        return Finding("good", "No components cancel one another.", False)
    cosines = congruences(model)[1]
    first, second = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    words = (
        f"Components grow and cancel one another, most of all {first} and {second} (cosine "
        f"{cosines.min():.3f}), so they mean nothing singly. Try a lower rank, non-negativity or "
        "a ridge."
    )
    return Finding("problem", words, True)


def on_condition(model: CPModel) -> Finding:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as unsettled:
        number = condition_number(model)
    if number == math.inf:
        words = "Infinite, or above 1e7: unless constrained, other components fit as well as these."
        return Finding("problem", words, number)
    figure = f"{'At least ' * bool(unsettled)}{number:.3g}"
    if number < WELL_CONDITIONED and not unsettled:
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


def on_outliers(model: CPModel, errors: list[Array], outliers: list[list[int]]) -> Finding:
    if not any(outliers):
        return Finding("good", "No slice fits much worse than the others of its mode.", outliers)
    sentences = []
    for mode, found in enumerate(outliers):
        if found:
            names = ", ".join(index_name(model.axes[mode], i) for i in found[:SLICES_NAMED])
            names += f" and {len(found) - SLICES_NAMED} more" * (len(found) > SLICES_NAMED)
            worst, median = errors[mode][found[0]], np.nanmedian(errors[mode])
            figures = f"error {'up to ' * (len(found) > 1)}{worst:.2g}, median {median:.2g}"
            sentences.append(f"In {mode_name(model, mode)}: {names} ({figures}).")
    words = " ".join(["Some slices fit much worse than the rest.", *sentences])
    return Finding("caution", words, outliers)
