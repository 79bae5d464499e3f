"""A mode along an axis of a plot: at its values or dates, or with its labels."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from parcpd.analysis.figures.canvas import WIDTH, plain, whole_ticks
from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array
from parcpd.model.axis import Axis, mode_name

TICKS, LABEL_LENGTH, LETTERS_PER_INCH = 40, 22, 9
NUMBERED_TICKS = 6
BINS = 800  # about one for each pixel
LOG_SPAN = 8  # the least ratio of the ends of a scale that is drawn as logarithmic


class ModeAxis:
    """Dates place the indices if they are monotonic, and so do values that have no labels.

    The axis is `inches` long, and has room for `ticks` labels.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        mode: int,
        length: int,
        inches: float = WIDTH,
        ticks: int = TICKS,
        evenly: bool = False,
        by_index: bool = False,
    ) -> None:
        self.axis, self.length, self.inches = axes[mode], length, inches
        axis, name = self.axis, mode_name(axes, mode)
        self.title = plain(f"{name} ({axis.unit})" if axis.unit else name, int(inches * 12))
        values = _days(axis.labels) if axis.dates else np.array(axis.values or [], float)
        steps = np.diff(values)
        monotonic = np.isfinite(values).all() and ((steps > 0).all() or (steps < 0).all())
        spaced = not evenly or np.allclose(steps, steps[:1], rtol=1e-3, atol=0)
        is_scale = len(values) > 1 and monotonic and (axis.dates or not axis.labels)
        self.real = bool(is_scale and spaced and not by_index)
        self.named = not self.real and bool(axis.labels or axis.values)
        self.log = self.real and not axis.dates and _is_geometric(values)
        self.positions = values if self.real else np.arange(length)
        step = ceil_div(length, NUMBERED_TICKS if is_scale and inches < WIDTH else ticks)
        # In a narrow panel, every few labels of many would say nothing.
        is_crowded = inches < WIDTH and step > 1 and not is_scale
        self.ticks = range(0, length if self.named and not is_crowded else 0, step)
        self.longest = max(map(len, map(self.label, self.ticks)), default=0)
        self.upright = (self.longest + 2) * len(self.ticks) > LETTERS_PER_INCH * inches * 1.2

    @property
    def margin(self) -> float:
        """The inches that upright labels take."""
        return 0.007 * self._font * self.longest if self.upright else 0

    @property
    def _font(self) -> float:
        return min(9, 62 * self.inches / max(1, len(self.ticks)))

    def label(self, index: int) -> str:
        name = f"{self.axis.values[index]:.4g}" if self.axis.values and self.inches < WIDTH else ""
        return plain(
            self.axis.index_name(index) if self.axis.labels or not name else name, LABEL_LENGTH
        )

    def reordered(self, order: Sequence[int]) -> ModeAxis:
        """With its indices in another order. Where they have no names, it then has no ticks."""
        other = copy(self)
        other.axis, other.named = self.axis.take(order), True
        return other

    def draw(self, panel: Any, vertical: bool = False) -> None:
        line = panel.yaxis if vertical else panel.xaxis
        line.set_label_text(self.title, parse_math=False)
        if self.named:
            style = {"rotation": 90 * (self.upright and not vertical), "size": self._font}
            line.set_ticks(self.ticks, list(map(self.label, self.ticks)), parse_math=False, **style)
        elif self.real and self.axis.dates:
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            line.set_major_locator(AutoDateLocator(minticks=2, maxticks=int(1.5 * self.inches) + 2))
            line.set_major_formatter(ConciseDateFormatter(line.get_major_locator()))
        elif self.log:
            panel.set_xscale("log")
            if self.length <= NUMBERED_TICKS:
                line.set_ticks(self.positions, [f"{value:.3g}" for value in self.positions])
                panel.minorticks_off()
        elif not self.real:
            whole_ticks(line)

    def thinned(self, values: Array) -> tuple[Array, Array]:
        """Positions and values to draw: of a long mode each bin's extremes, so no spike is lost."""
        if self.length <= 2 * BINS:
            return self.positions, values
        bins = binned(np.nan_to_num(values))
        starts = np.arange(len(bins)) * bins.shape[1]
        kept = np.union1d(starts + bins.argmin(axis=1), starts + bins.argmax(axis=1))
        return self.positions[kept], values[kept]


def binned(values: Array) -> Array:
    """The first axis split into at most BINS equal bins, the last filled up with its last row."""
    width = ceil_div(len(values), BINS)
    padding = [(0, -len(values) % width)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, padding, "edge").reshape(-1, width, *values.shape[1:])


def _days(labels: Any) -> Array:
    from matplotlib.dates import date2num

    return date2num(np.array(labels, "datetime64"))


def _is_geometric(values: Array) -> bool:
    """Whether the steps are more nearly equal as ratios than as differences, as doses are."""
    if len(values) < 3 or not 0 < LOG_SPAN * values.min() <= values.max():
        return False
    linear, logarithmic = (np.abs(np.diff(scale)) for scale in (values, np.log(values)))
    return bool(logarithmic.std() / logarithmic.mean() < linear.std() / linear.mean() / 2)
