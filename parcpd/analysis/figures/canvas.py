"""Blank figures in one style, and writing them out. Nothing here touches pyplot."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, replacing
from parcpd.base.optional import imported

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH = 9  # inches
MAIN, SECOND, ALERT, FAINT = "#1f77b4", "#ff7f0e", "#d62728", "#777777"
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def require_matplotlib() -> None:
    imported("matplotlib", "plots")


def blank(height: float, columns: int = 1) -> tuple[Figure, Any]:
    """A figure and its axes, in a row."""
    figure = _figure((WIDTH, height))
    panels = figure.subplots(1, columns)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="#e8e8e8")
        panel.set_axisbelow(True)
    return figure, panels


def grid_of(size: tuple[float, float], rows: int, columns: int) -> tuple[Figure, Any]:
    """A figure and a matrix of small axes, of which each column shares both scales."""
    figure = _figure(size)
    panels = figure.subplots(rows, columns, sharex="col", sharey="col", squeeze=False)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
        panel.locator_params(axis="y", nbins=4)
    return figure, panels


def _figure(size: tuple[float, float]) -> Figure:
    require_matplotlib()
    from parcpd.analysis.figures.notebook_figure import NotebookFigure

    return NotebookFigure(size, layout="constrained")


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def error_scale(panel: Any, errors: Any) -> None:
    """Logarithmic, where the errors span enough for that to help."""
    positive = [error for error in errors if error > 0]
    if positive and max(positive) > 10 * min(positive):
        panel.set_yscale("log", nonpositive="mask")
        if max(positive) < 300 * min(positive):  # too few powers of ten to read values off
            panel.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.tick_params(which="minor", labelleft=False)


def plain(text: str, most: int) -> str:
    """One printable line of at most `most` characters. Names often differ only at their ends."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def check_image_output(path: PathLike) -> None:
    require_matplotlib()
    if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"cannot write a plot to {path}: end it in {', '.join(IMAGE_SUFFIXES)}")


def save_image(figure: Figure, path: PathLike) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=200)


def inline_svg(figure: Figure) -> str:
    out = io.StringIO()
    with _text_left_to_the_browser():
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", dpi=120, metadata=no_metadata)
    return out.getvalue()[out.getvalue().index("<svg") :]


@contextmanager
def _text_left_to_the_browser() -> Iterator[None]:
    """Labels can then be searched and copied, and need no glyph in Matplotlib's fonts."""
    import matplotlib

    settings: Any = {"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": "parcpd"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
