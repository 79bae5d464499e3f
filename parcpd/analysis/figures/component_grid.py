"""The figure of a model: a row for each component and a column for each mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd.analysis.figures.canvas import FAINT, MAIN, grid_of, plain
from parcpd.analysis.figures.colouring import Colouring
from parcpd.analysis.figures.mode_axis import ModeAxis
from parcpd.base.types import Array
from parcpd.model.cp_model import CPModel
from parcpd.model.labelled import with_unknowns
from parcpd.model.normal_form import unit_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_WIDTH, PANEL_HEIGHT = 3.1, 1.25  # inches
MOST_BARS, MOST_MARKERS = 30, 15
TOP_LABELS = 3
SMOOTH = 0.5  # the correlation between neighbouring loadings from which an unnamed mode is a scale


def component_grid(
    model: CPModel,
    components: Sequence[int],
    colourings: Mapping[int, Colouring],
    intervals: Mapping[int, Array],
) -> Figure:
    """`intervals[mode]` holds the lower and the upper limits of that mode's unit columns."""
    columns = [
        Column.of(model, mode, factor, colourings.get(mode), intervals.get(mode))
        for mode, factor in enumerate(unit_columns(model)[1])
    ]
    margins = 0.55 + max(column.axis.margin for column in columns) + 0.4 * bool(colourings)
    size = PANEL_WIDTH * len(columns) + 0.4, PANEL_HEIGHT * len(components) + margins
    figure, panels = grid_of(size, len(components), len(columns))
    shares = model.shares()
    for row, r in zip(panels, components, strict=True):
        row[0].set_ylabel(f"component {r}\n{shares[r]:.1%}", size=9)
        for panel, column in zip(row, columns, strict=True):
            column.draw(panel, r)
    for stack, column in zip(panels.T, columns, strict=True):
        column.axis.draw(stack[-1])
        if column.colouring:
            column.colouring.explain(figure, list(stack))
    figure.align_ylabels()
    return figure


@dataclass(frozen=True)
class Column:
    """One mode: lines along a scale, bars for a few labels, and points for many."""

    axis: ModeAxis
    kind: str
    loadings: Array  # NaN where they are unknown
    limits: Array | None
    colouring: Colouring | None

    @classmethod
    def of(
        cls,
        model: CPModel,
        mode: int,
        factor: Array,
        colouring: Colouring | None,
        limits: Array | None,
    ) -> Column:
        axis = ModeAxis(model.axes, mode, len(factor), PANEL_WIDTH, MOST_BARS)
        kind = _kind(axis, factor, colouring is not None)
        if colouring and not (axis.real or colouring.is_scale):
            order = colouring.order()
            axis, factor = axis.reordered(order), factor[order]
            colouring = Colouring(colouring.title, [colouring.facts[i] for i in order])
            limits = None if limits is None else limits[:, order]
        return cls(axis, kind, with_unknowns(factor, axis.axis), limits, colouring)

    def draw(self, panel: Any, r: int) -> None:
        axis, values = self.axis, self.loadings[:, r]
        colours: Any = self.colouring.colours() if self.colouring else MAIN
        panel.axhline(0, color=FAINT, linewidth=0.5, zorder=1)
        if self.kind == "line":
            marker = "o" if axis.length <= MOST_MARKERS else ""
            panel.plot(
                *axis.thinned(values), color=MAIN, linewidth=1.3, marker=marker, markersize=3
            )
        elif self.kind == "bars":
            panel.bar(axis.positions, np.nan_to_num(values), color=colours)
        else:
            area = float(np.clip(1000 / axis.length, 1.5, 12))
            style = {"s": area, "linewidths": 0, "rasterized": axis.length > 2000, "zorder": 3}
            panel.scatter(axis.positions, values, c=colours, **style)
            if axis.axis.labels and not axis.real and not self.colouring:
                self._name_the_largest(panel, values)
        if self.limits is not None:
            self._draw_interval(panel, *(np.where(np.isnan(values), np.nan, self.limits[..., r])))
        if self.kind != "line" and (unknown := np.isnan(values)).any():
            panel.plot(axis.positions[unknown], 0 * axis.positions[unknown], "x", color=FAINT, ms=4)

    def _draw_interval(self, panel: Any, low: Array, high: Array) -> None:
        places, many = self.axis.positions, self.axis.length > 2000
        if self.kind == "line":
            panel.fill_between(places, low, high, color=MAIN, alpha=0.25, lw=0, rasterized=many)
        else:
            style = {"color": "black"} if self.kind == "bars" else {"color": FAINT, "alpha": 0.5}
            panel.vlines(places, low, high, linewidth=0.7, rasterized=many, **style)

    def _name_the_largest(self, panel: Any, values: Array) -> None:
        """Beside the panel and from the top down, so that no name hides another or a point."""
        largest = np.argsort(-np.abs(np.nan_to_num(values)), kind="stable")[:TOP_LABELS]
        line = {"arrowstyle": "-", "color": FAINT, "linewidth": 0.4, "relpos": (0, 0.5)}
        for place, index in enumerate(sorted(largest, key=lambda i: -values[i])):
            panel.annotate(
                plain(self.axis.axis.index_name(int(index)), 18),
                (self.axis.positions[index], values[index]),
                (1.02, 0.88 - 0.38 * place),
                textcoords="axes fraction",
                va="center",
                size=7,
                parse_math=False,
                arrowprops=line,
            )


def _kind(axis: ModeAxis, factor: Array, is_coloured: bool) -> str:
    if axis.real:
        return "points" if is_coloured else "line"
    if not (axis.named or is_coloured) and axis.length > 6:
        about_mean = factor - factor.mean(axis=0)
        if np.vdot(about_mean[1:], about_mean[:-1]) > SMOOTH * np.vdot(about_mean, about_mean):
            return "line"
    return "bars" if axis.length <= MOST_BARS else "points"
