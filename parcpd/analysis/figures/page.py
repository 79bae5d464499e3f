"""The report: one HTML page with its figures inline, and no script."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from parcpd.analysis.figures.canvas import inline_svg
from parcpd.analysis.findings import Diagnosis
from parcpd.base.version import __version__
from parcpd.model.axis import mode_name
from parcpd.model.cp_model import CPModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SECTIONS = {
    "components": (
        "Components",
        "Each component's unit column in every mode, with its share of the model. A validated "
        "model has 95% bootstrap intervals, and a cross marks a slice that had no data.",
    ),
    "factor": ("Factors", "Each component has one column of unit length in every mode."),
    "weights": ("Weights", "The size of each component, in the units of the data."),
    "convergence": ("Convergence", "The error after each sweep of the best start."),
    "slice_errors": (
        "Error per slice",
        "Each slice's RMS residual over the RMS entry of the whole tensor. Outliers are red.",
    ),
    "leverage": (
        "Leverage and residual",
        "A sample far to the right has a component much to itself; one far up is poorly described.",
    ),
    "residuals": (
        "Residual maps",
        "The RMS residual over the other modes, relative to the tensor's RMS entry. Patterns are "
        "structure that the model lacks, and grey is missing.",
    ),
}


def page(model: CPModel, diagnosis: Diagnosis, figures: dict[str, Figure], data: str | None) -> str:
    """`data` names the file that the model was compared with."""
    source = model.metadata.get("source") or data
    heading = f"CP model of rank {model.rank}" + (f": {Path(source).name}" if source else "")
    facts = (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in _facts(model, data))
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        heading=escape(heading),
        facts="\n".join(facts),
        findings=diagnosis.as_html(),
        sections="\n".join(_sections(model, figures)),
        version=__version__,
    )


def _facts(model: CPModel, data: str | None) -> Iterator[tuple[str, str]]:
    fit, options = model.metadata, model.metadata.get("options", {})
    yield "Shape", " × ".join(f"{length:,}" for length in model.shape)
    if any(axis.name for axis in model.axes):
        yield "Modes", " × ".join(mode_name(model.axes, mode) for mode in range(len(model.shape)))
    if source := fit.get("source"):
        reading = (f"{name} {value}" for name, value in fit.get("read_options", {}).items())
        yield "Fitted to", "; ".join([source, *reading])
    if data and data != source:
        yield "Compared with", data
    if missing := fit.get("missing"):
        yield "Missing", f"{missing:,} entries ({missing / math.prod(model.shape):.1%})"
    if fit.get("explained") is not None:
        yield "Loss", f"{fit['loss']}; the errors of slices below are deviance residuals"
    if options:
        names = ["method", "nonnegative", "constraints", "ridge", "fixed_modes", "center", "scale"]
        names += ["mask", "entry_weights"]
        given = (f"{name} {options[name]}" for name in names if options.get(name))
        effort = [f"effort {options['effort']:g}"] if options.get("effort", 1) != 1 else []
        yield "Options", "; ".join([*given, *effort, f"seed {options.get('seed')}"])
    if "sweeps" in fit and "seconds" in fit:
        yield "Time", f"{fit['seconds']:.3g} s; {fit['sweeps']:,} sweeps in the best start"


def _sections(model: CPModel, figures: dict[str, Figure]) -> Iterator[str]:
    for prefix, (heading, note) in SECTIONS.items():
        names = [name for name in figures if name.startswith(prefix)]
        if names:
            yield f"<h2>{heading}</h2>\n<p>{note}</p>"
        for mode, name in enumerate(names):
            label = heading if name == prefix else f"{heading}: {mode_name(model.axes, mode)}"
            yield f'<figure id="{name}" aria-label="{escape(label)}">'
            yield f"{inline_svg(figures[name])}</figure>"
