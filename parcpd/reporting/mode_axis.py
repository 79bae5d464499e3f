"""A mode along the horizontal axis of a plot: at its real values, or with its labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.diagnostics.findings import index_name, mode_name
from parcpd.model import Array, CPModel
from parcpd.reporting.canvas import plain, whole_ticks

TICKS, LABEL_LENGTH, LINE_LENGTH = 40, 22, 80
BINS = 800  # about one for each pixel


class ModeAxis:
    """Values place the indices if they are monotonic and no labels go with them."""

    def __init__(self, model: CPModel, mode: int, evenly: bool = False) -> None:
        self.axis, self.length = model.axes[mode], model.shape[mode]
        self.name = mode_name(model, mode)
        values = np.array(self.axis.values or [], float)
        steps = np.diff(values)
        monotonic = np.isfinite(values).all() and ((steps > 0).all() or (steps < 0).all())
        spaced = not evenly or np.allclose(steps, steps[:1], rtol=1e-3, atol=0)
        self.real = bool(len(values) > 1 and monotonic and spaced and not self.axis.labels)
        self.named = not self.real and bool(self.axis.labels or self.axis.values)
        self.positions = values if self.real else np.arange(self.length)
        self.ticks = range(0, self.length if self.named else 0, -(-self.length // TICKS))
        self.labels = [self.label(index) for index in self.ticks]
        self.longest = max(map(len, self.labels), default=0)
        self.upright = (self.longest + 2) * len(self.labels) > LINE_LENGTH

    @property
    def margin(self) -> float:
        """The inches that upright labels take."""
        return 0.075 * self.longest * self.upright

    def label(self, index: int) -> str:
        return plain(index_name(self.axis, index), LABEL_LENGTH)

    def draw(self, panel: Any) -> None:
        panel.set_xlabel(plain(self.name, LINE_LENGTH), parse_math=False)
        if self.named:
            rotation = 90 if self.upright else 0
            panel.set_xticks(self.ticks, self.labels, rotation=rotation, size=9, parse_math=False)
        elif not self.real:
            whole_ticks(panel.xaxis)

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
    width = -(-len(values) // BINS)
    padding = [(0, -len(values) % width)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, padding, "edge").reshape(-1, width, *values.shape[1:])
