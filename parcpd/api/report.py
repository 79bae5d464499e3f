"""A model's figures, and the page that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd.analysis.figures.canvas import require_matplotlib
from parcpd.analysis.figures.colouring import colourings
from parcpd.analysis.figures.component_grid import component_grid
from parcpd.analysis.figures.model_figures import model_figures
from parcpd.analysis.figures.page import page
from parcpd.analysis.figures.residual_figures import influence_figure, residual_figure
from parcpd.analysis.findings import Diagnosis
from parcpd.analysis.resampling import Resampling
from parcpd.analysis.slices import Slices, residual_maps
from parcpd.api.diagnose import diagnosis_of, with_data
from parcpd.api.masks import mask_name
from parcpd.base.checks import whole_numbers
from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, check_writable, replacing
from parcpd.base.types import Array
from parcpd.data.tensor import Tensor
from parcpd.model.axis import mode_number
from parcpd.model.cp_model import CPModel, as_model
from parcpd.parallel.group import ALONE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS, MOST_ROWS_ASKED = 20, 100  # of the grid of components
MOST_REPORTED = 10  # the report shows more components than this, or modes, as heat maps alone


def plot(
    model: Any,
    color_by: Any = None,
    *,
    intervals: Resampling | None = None,
    components: Sequence[int] | None = None,
) -> Figure:
    """A Matplotlib figure with a row for each component and a column for each mode.

    It has lines along a scale, bars for a few labels and points for many. Each row gives the
    component's share of the model. Not collective.

    Parameters
    ----------
    model : CPModel, Result, Resampling, or a (weights, factors) pair
        One from `validate`, `bootstrap` or `jackknife` has its 95% intervals drawn.
    color_by : str or dict, optional
        The name of a secondary coordinate; or for a mode its groups, as a list in the mode's
        order, or as a dict or a Series by label.
    intervals : Resampling, optional
        From `bootstrap` or `jackknife` of this model.
    components : sequence of int, optional
        Those to draw. By default all, up to the first 20.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((4, 8, 7), rank=2)
    >>> len(parcpd.plot(planted, color_by={0: ["a", "a", "b", "b"]}).axes)
    6
    """
    require_matplotlib()
    intervals = model if isinstance(model, Resampling) else intervals
    model = as_model(model)
    if components is None:
        components = range(min(model.rank, MOST_ROWS))
    rows = whole_numbers("components", components, 0)
    if not 0 < len(rows) <= MOST_ROWS_ASKED or max(rows) >= model.rank:
        raise InputError(
            f"components must list 1 to {MOST_ROWS_ASKED} of the components 0 to {model.rank - 1}"
        )
    return component_grid(model, rows, colourings(model, color_by), _limits(model, intervals))


def _limits(model: CPModel, refits: Resampling | None) -> dict[int, Array]:
    if refits is None:
        recorded = model.metadata.get("validation", {}).get("intervals", {})
        return {int(mode): np.array(limits) for mode, limits in recorded.items()}
    if not isinstance(refits, Resampling):
        raise InputError(f"intervals must come from bootstrap or jackknife; got {refits!r:.60}")
    pairs = zip(model.factors, refits.model.factors, strict=False)
    if model.shape != refits.model.shape or not all(np.array_equal(*pair) for pair in pairs):
        raise InputError("the intervals belong to another model")
    return {k: np.array(refits.interval(k)) for k in range(len(model.shape)) if k != refits.mode}


def figures(
    model: Any,
    X: Any = None,
    *,
    mask: Any = None,
    entry_weights: Any = None,
    mode: int | str = 0,
    color_by: Any = None,
) -> dict[str, Figure]:
    """The report's Matplotlib figures, by name. Collective if `X` is a distributed tensor.

    They are "factor_0", "factor_1", ..., "weights", "convergence" if the model records its fit,
    and "components" up to rank 10. With `X` there are also "slice_errors_0", "slice_errors_1", ...,
    "leverage" and "residuals".

    Parameters
    ----------
    model, X, mask, entry_weights, mode
        As for `diagnose`.
    color_by
        As for `plot`.

    Examples
    --------
    >>> list(parcpd.figures((None, [np.ones((3, 1)), np.ones((4, 1))])))
    ['factor_0', 'factor_1', 'weights', 'components']
    """
    with with_data(model, X, mask, entry_weights, mode=mode, color_by=color_by) as (
        model,
        observed,
    ):
        number = mode_number(model.axes, mode)
        slices = Slices.of(observed, model) if observed else None
        maps = residual_maps(observed, model) if observed else {}
    return _drawn(model, slices, maps, number, color_by)


def report(
    model: Any,
    path: PathLike,
    X: Any = None,
    *,
    mask: Any = None,
    entry_weights: Any = None,
    mode: int | str = 0,
    color_by: Any = None,
) -> Diagnosis:
    """Write one self-contained HTML page about a model, and return the diagnosis in it.

    With a distributed `X` the call is collective. Otherwise it is safe from one process or all.

    Parameters
    ----------
    model, X, mask, entry_weights, mode
        As for `diagnose`.
    path : str or path
        The page to write.
    color_by
        As for `plot`.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((9, 8, 7), rank=2, noise=0.01)
    >>> parcpd.report(planted, "report.html", X)["error"].level
    'good'
    """
    group, source = (X.layout.group, X.source) if isinstance(X, Tensor) else (ALONE, None)
    with with_data(model, X, mask, entry_weights, path=path, mode=mode, color_by=color_by) as (
        model,
        observed,
    ):
        group.from_root(require_matplotlib)
        group.from_root(
            lambda: check_writable(path, source, None if mask is None else mask_name(mask))
        )
        number = mode_number(model.axes, mode)
        slices = Slices.of(observed, model) if observed else None
        maps = residual_maps(observed, model) if observed else {}
        diagnosis = diagnosis_of(model, observed, slices, number)

        def write() -> None:
            text = page(model, diagnosis, _drawn(model, slices, maps, number, color_by), source)
            with replacing(path) as temporary:
                temporary.write_text(text, "utf-8", "replace")  # a file name need not be Unicode

        group.from_root(write)
    return diagnosis


def _drawn(
    model: CPModel,
    slices: Slices | None,
    maps: dict[tuple[int, int], Array],
    mode: int,
    color_by: Any,
) -> dict[str, Figure]:
    drawn = model_figures(
        model, slices.errors if slices else None, slices and slices.outliers(mode)
    )
    if max(model.rank, len(model.shape)) <= MOST_REPORTED or color_by is not None:
        drawn["components"] = plot(model, color_by)
    if slices:
        drawn["leverage"] = influence_figure(model, slices, mode)
    if maps:
        drawn["residuals"] = residual_figure(model, maps)
    return drawn
