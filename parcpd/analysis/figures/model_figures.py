"""The figures of one model: factors, weights, convergence and the error of each slice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd.analysis.figures.canvas import ALERT, FAINT, MAIN, blank, error_scale, whole_ticks
from parcpd.analysis.figures.mode_axis import ModeAxis, binned
from parcpd.base.types import Array
from parcpd.model.cp_model import CPModel
from parcpd.model.labelled import with_unknowns
from parcpd.model.normal_form import unit_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = 10  # more components than there are colours make a heat map
MOST_BARS = 120
MOST_MARKERS = 40
OUTLIERS_NAMED = 5
BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
ABOVE = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}


def model_figures(
    model: CPModel, errors: Sequence[Array] | None = None, outliers: Any = None
) -> dict[str, Figure]:
    weights, factors = unit_columns(model)
    draw = _curves if model.rank <= COLOURS else _heat_map
    drawn = {
        f"factor_{mode}": draw(
            ModeAxis(model.axes, mode, len(factor), evenly=draw is _heat_map),
            with_unknowns(factor, model.axes[mode]),
        )
        for mode, factor in enumerate(factors)
    }
    drawn["weights"] = _weights(weights)
    if history := model.metadata.get("history"):
        drawn["convergence"] = _convergence(history, model.metadata.get("explained") is None)
    for mode, values in enumerate(errors or ()):
        drawn[f"slice_errors_{mode}"] = _slices(
            ModeAxis(model.axes, mode, len(values)), values, outliers[mode]
        )
    return drawn


def _curves(axis: ModeAxis, factor: Array) -> Figure:
    """Lines along a scale; bars or dots for labels, which have no order to join them in."""
    figure, panel = blank(2.9 + axis.margin)
    rank = factor.shape[1]
    separate = axis.named or (not axis.real and axis.length <= 6)
    for r, column in enumerate(factor.T):
        style = {"color": f"C{r}", "label": str(r)}
        if separate and factor.size <= MOST_BARS:
            panel.bar(axis.positions + 0.8 * ((r + 0.5) / rank - 0.5), column, 0.8 / rank, **style)
            panel.set_xlim(-0.9, axis.length - 0.1)
        elif separate:
            panel.plot(*axis.thinned(column), "o", markersize=3, rasterized=True, **style)
        else:
            marker = "o" if axis.length <= MOST_MARKERS else ""
            dense = axis.length > 1000
            line = {"linewidth": 0.6, "alpha": 0.7} if dense else {"linewidth": 1.5}
            panel.plot(*axis.thinned(column), marker=marker, markersize=3, **line, **style)
    if unknown := axis.axis.unobserved:
        panel.plot(axis.positions[unknown], [0] * len(unknown), "x", color=FAINT, label="no data")
    panel.axhline(0, color=FAINT, linewidth=0.6, zorder=1)
    panel.set_ylabel("loading")
    panel.legend(title="component", labelspacing=0.25, **BESIDE)
    axis.draw(panel)
    return figure


def _heat_map(axis: ModeAxis, factor: Array) -> Figure:
    rank = factor.shape[1]
    figure, panel = blank(min(2.4 + rank / 35, 5) + axis.margin)
    bins = binned(factor)
    peaks = np.take_along_axis(
        bins, np.abs(np.nan_to_num(bins)).argmax(axis=1, keepdims=True), axis=1
    )[:, 0]
    first = axis.positions[0]
    last = axis.positions[-1]
    limit = np.nanmax(np.abs(factor))
    step = (last - first) / (axis.length - 1) if axis.length > 1 else 1
    left = first - step / 2
    extent = left, left + step * len(bins) * bins.shape[1], rank - 0.5, -0.5
    colours = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    image = panel.imshow(peaks.T, aspect="auto", interpolation="nearest", extent=extent, **colours)
    figure.colorbar(image, label="loading", pad=0.02)
    panel.set(ylabel="component", xlim=(left, last + step / 2))
    panel.grid(False)
    panel.set_facecolor(FAINT)  # which shows where there was no data
    whole_ticks(panel.yaxis)
    axis.draw(panel)
    return figure


def _weights(weights: Array) -> Figure:
    figure, panel = blank(2.3)
    few = len(weights) <= COLOURS
    colours = [f"C{r}" for r in range(COLOURS)] if few else MAIN
    panel.bar(range(len(weights)), weights, color=colours)
    panel.set(xlabel="component", ylabel="weight")
    if few:
        panel.set(xticks=range(len(weights)), xlim=(-1, len(weights)))
    else:
        whole_ticks(panel.xaxis)
        panel.margins(x=0.01)
    return figure


def _convergence(history: list[dict[str, Any]], is_plain: bool) -> Figure:
    measure, title = ("rel_error", "relative error") if is_plain else ("loss", "loss, rescaled")
    figure, panel = blank(2.7)
    phases = list(dict.fromkeys(record["phase"] for record in history))
    lines = {}
    previous = list[dict[str, Any]]()
    for phase, run in groupby(history, lambda record: record["phase"]):
        records = [*previous, *run]
        points = ([record[key] for record in records] for key in ("sweep", measure))
        (lines[phase],) = panel.plot(
            *points,
            color=f"C{phases.index(phase)}",
            marker="o" if len(history) <= 2 * MOST_MARKERS or len(records) < 3 else "",
            markersize=3,
            markevery=slice(len(previous), None),
        )
        previous = records[-1:]
    panel.set(xlabel="sweep", ylabel=title)
    error_scale(panel, [record[measure] for record in history])
    whole_ticks(panel.xaxis)
    for text in panel.legend(lines.values(), lines, title="phase", **BESIDE).get_texts():
        text.set_parse_math(False)
    return figure


def _slices(axis: ModeAxis, errors: Array, outliers: list[int]) -> Figure:
    figure, panel = blank(2.3 + axis.margin)
    if axis.length <= MOST_BARS and not axis.real:
        colours = [ALERT if index in outliers else MAIN for index in range(axis.length)]
        panel.bar(axis.positions, errors, color=colours)
        panel.set_xlim(-0.9, axis.length - 0.1)
    else:
        marker = "o" if axis.length <= MOST_MARKERS else ""
        panel.plot(*axis.thinned(errors), color=MAIN, linewidth=1, marker=marker, markersize=3)
        shown = outliers[:MOST_BARS]
        panel.plot(axis.positions[shown], errors[shown], "o", color=ALERT, markersize=4)
    median = np.nanmedian(errors)
    panel.axhline(median, color="black", linestyle="--", linewidth=0.8, label="median")
    named: list[int] = []
    for index in outliers[:OUTLIERS_NAMED]:
        if all(abs(index - other) > axis.length / 12 for other in named):  # clear of the others
            named.append(index)
            point = axis.positions[index], errors[index]
            panel.annotate(axis.label(index), point, color=ALERT, parse_math=False, **ABOVE)
    panel.set(ylabel="error", ylim=(0, 1.2 * np.nanmax(errors) or 1))
    panel.legend(**BESIDE)
    axis.draw(panel)
    return figure
