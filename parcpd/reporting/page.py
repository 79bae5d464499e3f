"""The report: one HTML page with its figures inline, and no script."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from parcpd.diagnostics.findings import Diagnosis, mode_name, title
from parcpd.model import CPModel
from parcpd.reporting.canvas import inline_svg
from parcpd.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SECTIONS = {
    "factor": ("Factors", "Each component has one column of unit length in every mode."),
    "weights": ("Weights", "The size of each component, in the units of the data."),
    "convergence": ("Convergence", "The error after each sweep of the best start."),
    "slice_errors": (
        "Error per slice",
        "Each slice's RMS residual over the RMS entry of the whole tensor. Outliers are red.",
    ),
}


def page(model: CPModel, diagnosis: Diagnosis, figures: dict[str, Figure], data: str | None) -> str:
    """`data` names the file that the model was compared with."""
    source = model.metadata.get("source") or data
    heading = f"CP model of rank {model.rank}" + (f": {Path(source).name}" if source else "")
    facts = (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in _facts(model, data))
    findings = (
        f'<tr><th scope="row">{title(name)}</th><td><span class="{finding.level}">{finding.level}'
        f"</span></td><td>{escape(finding.verdict)}</td></tr>"
        for name, finding in diagnosis.findings.items()
    )
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        heading=escape(heading),
        facts="\n".join(facts),
        findings="\n".join(findings),
        sections="\n".join(_sections(model, figures)),
        version=__version__,
    )


def _facts(model: CPModel, data: str | None) -> Iterator[tuple[str, str]]:
    fit, options = model.metadata, model.metadata.get("options", {})
    yield "Shape", " × ".join(f"{length:,}" for length in model.shape)
    if any(axis.name for axis in model.axes):
        yield "Modes", " × ".join(mode_name(model, mode) for mode in range(len(model.shape)))
    if source := fit.get("source"):
        reading = (f"{name} {value}" for name, value in fit.get("read_options", {}).items())
        yield "Fitted to", "; ".join([source, *reading])
    if data and data != source:
        yield "Compared with", data
    if missing := fit.get("missing"):
        yield "Missing", f"{missing:,} entries ({missing / math.prod(model.shape):.1%})"
    if options:
        names = "method", "nonnegative", "ridge", "fixed_modes", "mask"
        given = (f"{name} {options[name]}" for name in names if options.get(name))
        yield "Options", "; ".join([*given, f"seed {options.get('seed')}"])
    if "sweeps" in fit and "seconds" in fit:
        yield "Effort", f"{fit['seconds']:.3g} s; {fit['sweeps']:,} sweeps in the best start"


def _sections(model: CPModel, figures: dict[str, Figure]) -> Iterator[str]:
    for prefix, (heading, note) in SECTIONS.items():
        names = [name for name in figures if name.startswith(prefix)]
        if names:
            yield f"<h2>{heading}</h2>\n<p>{note}</p>"
        for mode, name in enumerate(names):
            label = heading if name == prefix else f"{heading}: {mode_name(model, mode)}"
            yield f'<figure id="{name}" aria-label="{escape(label)}">'
            yield f"{inline_svg(figures[name])}</figure>"
