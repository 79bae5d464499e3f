"""A model's figures, and the page that holds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from parcpd.api.diagnose import diagnosis_of, with_optional_data
from parcpd.api.masks import mask_name
from parcpd.diagnostics.findings import Diagnosis
from parcpd.diagnostics.slices import errors_by_slice, outlying, resolution
from parcpd.files import PathLike, check_writable, replacing
from parcpd.parallel.group import ALONE
from parcpd.parallel.threads import sized_threads
from parcpd.reporting.canvas import require_matplotlib
from parcpd.reporting.model_figures import model_figures
from parcpd.reporting.page import page
from parcpd.tensor.dense import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figures(model: Any, X: Any = None, *, mask: Any = None) -> dict[str, Figure]:
    """The report's Matplotlib figures, by name. Collective if `X` is a distributed tensor.

    They are "factor_0", "factor_1", ..., "weights", "convergence" if the model records its fit,
    and with `X` "slice_errors_0", "slice_errors_1", ...
    """
    model, observed = with_optional_data(model, X, mask)
    if observed is None:
        return model_figures(model)
    with sized_threads(observed.layout.group):
        errors = errors_by_slice(observed, model)
        exact = resolution(observed.tensor.dtype)
    return model_figures(model, errors, [outlying(values, exact) for values in errors])


def report(model: Any, path: PathLike, X: Any = None, *, mask: Any = None) -> Diagnosis:
    """Write one self-contained HTML page about `model`, and return the diagnosis in it.

    With a distributed `X` the call is collective. Otherwise it is safe from one process or all.
    """
    group, source = (X.layout.group, X.source) if isinstance(X, Tensor) else (ALONE, None)
    mask_file = None if mask is None else mask_name(mask)
    group.from_root(require_matplotlib)
    group.from_root(lambda: check_writable(path, source, mask_file))
    model, observed = with_optional_data(model, X, mask)
    diagnosis = diagnosis_of(model, observed)

    def write() -> None:
        drawn = model_figures(model, diagnosis.slice_errors, diagnosis["outliers"].value)
        text = page(model, diagnosis, drawn, source)
        with replacing(path) as temporary:
            temporary.write_text(text, "utf-8", "replace")  # a file name need not be Unicode

    group.from_root(write)
    return diagnosis
