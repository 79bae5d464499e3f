"""Write one HTML page with a model's plots and diagnostics.

example:
  parcpd report model.npz --data x.npy -o report.html
"""

from __future__ import annotations

import argparse
import math
import os
from typing import TYPE_CHECKING, Any

from parcpd.cli import common
from parcpd.errors import InputError

if TYPE_CHECKING:
    from parcpd.diagnostics.findings import Finding
    from parcpd.tensor.dense import Tensor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file")
    add("-o", "--output", required=True, metavar="PAGE", help="the HTML file to write")
    add(
        "--data",
        metavar="INPUT",
        help="the tensor, for core consistency and the error per slice; it is read and masked "
        "as in the fit, except where options say otherwise",
    )
    add("--mask", metavar="FILE", help="1 where an entry is observed (default: the fit's mask)")
    add("--as-is", action="store_true", help="use neither the fit's reading options nor its mask")
    common.add_output_arguments(parser)
    common.add_input_arguments(parser, positional=False)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.api.report import report
    from parcpd.io.models import load_model
    from parcpd.reporting.canvas import require_matplotlib

    world, output = common.world(), arguments.output
    world.from_root(require_matplotlib)
    model = world.from_root(lambda: load_model(arguments.model))
    fit = model.metadata
    recorded = fit.get("source"), fit.get("options", {}).get("mask")
    common.check_output(output, arguments.model, arguments.data, arguments.mask, *recorded)
    if arguments.data is None:
        _refuse_data_options(arguments)
        diagnosis = world.from_root(lambda: report(model, output))
    else:
        tensor, mask = _data(arguments, {} if arguments.as_is else fit)
        diagnosis = report(model, output, tensor, mask=mask)
    findings = {name: _as_json(finding) for name, finding in diagnosis.findings.items()}
    common.finish(arguments, f"{diagnosis}\nwrote {output}", findings | {"output": output})


def _refuse_data_options(arguments: argparse.Namespace) -> None:
    others = [name for name in ("mask", "as_is", "grid", "dtype") if getattr(arguments, name)]
    for name in (*common.reading_options(arguments), *others):
        raise InputError(f"--{name.replace('_', '-')} needs --data")


def _data(arguments: argparse.Namespace, fit: dict[str, Any]) -> tuple[Tensor, str | None]:
    from parcpd.api.masks import GIVEN
    from parcpd.io.tensors import load

    mask, recorded = arguments.mask, fit.get("options", {}).get("mask")
    if mask is None and recorded is not None:
        if recorded == GIVEN or not common.world().from_root(lambda: os.path.exists(recorded)):
            lost = "came from no file" if recorded == GIVEN else f"{recorded} is not there"
            raise InputError(f"the fit's mask {lost}; name it with --mask, or pass --as-is")
        mask = recorded
    options = fit.get("read_options", {}) | common.reading_options(arguments)
    dtype = arguments.dtype or fit.get("dtype")
    return load(arguments.data, **options, grid=arguments.grid, dtype=dtype), mask


def _as_json(finding: Finding) -> dict[str, Any]:
    """JSON has no infinity."""
    return vars(finding) | ({"value": None} if finding.value == math.inf else {})
