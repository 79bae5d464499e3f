"""Where a model fits badly: maps of the residual, and each sample's residual and leverage."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from parcpd.analysis.figures.canvas import ALERT, FAINT, MAIN, blank
from parcpd.analysis.figures.mode_axis import ModeAxis
from parcpd.analysis.influence import high_leverage, leverage
from parcpd.analysis.slices import Slices
from parcpd.base.types import Array
from parcpd.model.cp_model import CPModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES_NAMED = 8
MAP_INCHES, MAP_TICKS = 2.4, 28


def residual_figure(model: CPModel, maps: Mapping[tuple[int, int], Array]) -> Figure:
    """Each map is drawn index by index, so that every cell has the same size."""
    pairs = [
        [
            ModeAxis(model.axes, k, model.shape[k], MAP_INCHES, MAP_TICKS, by_index=True)
            for k in pair
        ]
        for pair in maps
    ]
    figure, _ = blank(3.3 + max(across.margin for _, across in pairs), len(maps))
    top = max(np.nanmax(values) for values in maps.values()) or 1
    for panel, values, (down, across) in zip(list(figure.axes), maps.values(), pairs, strict=True):
        extent = -0.5, across.length - 0.5, -0.5, down.length - 0.5
        style = {"origin": "lower", "aspect": "auto", "interpolation": "nearest", "extent": extent}
        image = panel.imshow(values, cmap="magma_r", vmin=0, vmax=top, **style)  # type: ignore[arg-type]
        panel.set_facecolor("#d0d0d0")
        panel.grid(False)
        across.draw(panel)
        down.draw(panel, vertical=True)
    figure.colorbar(image, ax=figure.axes, label="RMS residual", pad=0.02)
    return figure


def influence_figure(model: CPModel, slices: Slices, mode: int) -> Figure:
    figure, panel = blank(3.4)
    pull, residual = leverage(model, mode), slices.relative(mode)
    limit, axis = high_leverage(pull, model.rank), ModeAxis(model.axes, mode, model.shape[mode])
    flagged = pull > limit
    flagged[slices.outliers(mode)[mode]] = True
    many = len(pull) > 2000
    panel.scatter(
        pull, residual, s=16, c=np.where(flagged, ALERT, MAIN), lw=0, rasterized=many, clip_on=False
    )
    if limit < 1:
        panel.axvline(limit, color=FAINT, linestyle="--", linewidth=0.8)
    distance = np.nan_to_num(pull / np.nanmax(pull) + residual / (np.nanmax(residual) or 1))
    for index in np.argsort(-distance * flagged)[: min(SAMPLES_NAMED, flagged.sum())]:
        offset = {"xytext": (4, 4), "textcoords": "offset points", "size": 8, "color": ALERT}
        point = pull[index], np.nan_to_num(residual[index])
        panel.annotate(axis.label(int(index)), point, parse_math=False, **offset)
    panel.set_xlabel(f"leverage in {axis.title}", parse_math=False)
    panel.set_ylabel("relative residual")
    panel.margins(0.08)
    panel.set(xlim=(0, None), ylim=(0, None))
    return figure
