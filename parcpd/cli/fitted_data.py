"""Reading the data of a model as its fit read them, for the commands that need both."""

from __future__ import annotations

import argparse
import math
import os
from typing import TYPE_CHECKING, Any

from parcpd.base.errors import InputError
from parcpd.cli import common

if TYPE_CHECKING:
    from parcpd.analysis.findings import Diagnosis
    from parcpd.data.tensor import Tensor
    from parcpd.model.cp_model import CPModel


def add_arguments(parser: argparse.ArgumentParser, purpose: str, required: bool = False) -> None:
    add = parser.add_argument
    add(
        "--data",
        metavar="INPUT",
        required=required,
        help=f"the tensor{purpose}; it is read and masked as in the fit, except where options say "
        "otherwise",
    )
    add("--mask", metavar="FILE", help="1 where an entry is observed (default: the fit's mask)")
    add("--entry-weights", metavar="FILE", help="the entries' weights (default: the fit's)")
    add("--as-is", action="store_true", help="use neither the fit's reading options nor its mask")
    common.add_sample_mode(parser)
    common.add_output_arguments(parser)
    common.add_input_arguments(parser, positional=False)


def input_files(arguments: argparse.Namespace, model: CPModel) -> list[str | None]:
    """The data, the mask and the weights, as given now and as the fit recorded them."""
    fit, names = model.metadata, ("mask", "entry_weights")
    given = [
        source.get(name) for source in (vars(arguments), fit.get("options", {})) for name in names
    ]
    return [arguments.data, fit.get("source"), *given]


def load_data(arguments: argparse.Namespace, model: CPModel) -> tuple[Tensor, dict[str, Any]]:
    """The tensor, and the names of its mask and weights as options."""
    from parcpd.api.masks import GIVEN
    from parcpd.io.loading import load

    fit = {} if arguments.as_is else model.metadata
    mask, recorded = arguments.mask, fit.get("options", {}).get("mask")
    if mask is None and recorded is not None:
        if recorded == GIVEN or not common.world().from_root(lambda: os.path.exists(recorded)):
            lost = "came from no file" if recorded == GIVEN else f"{recorded} is not there"
            raise InputError(f"the fit's mask {lost}; name it with --mask, or pass --as-is")
        mask = recorded
    options = fit.get("read_options", {}) | common.reading_options(arguments)
    layout = common.layout_options(arguments)
    layout["dtype"] = arguments.dtype or fit.get("dtype")
    named = {"mask": mask, "entry_weights": arguments.entry_weights}
    return load(arguments.data, **options, **layout), named


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    """JSON has no infinity."""
    return {
        name: vars(finding) | ({"value": None} if finding.value == math.inf else {})
        for name, finding in diagnosis.findings.items()
    }
