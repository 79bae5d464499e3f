"""The flags of a fit, which `fit` and `scan` share. Most come from the list in api/options.py."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from parcpd.api.options import DESCRIPTIONS, INITS, METHOD, METHODS, MODEL, STOPPING, Options
from parcpd.base.errors import InputError
from parcpd.base.files import explained
from parcpd.cli import common

PARSERS: dict[str, dict[str, Any]] = {  # by what the help calls the value
    "N": {"type": int},
    "MODES": {"type": common.modes},
    "MODE=NAME,...": {"action": "append"},
    "|".join(METHODS): {"choices": METHODS},
    **{number: {"type": float} for number in ("FRACTION", "SECONDS", "STRENGTH", "TIMES")},
}
FLAGS = [name for name, about in DESCRIPTIONS.items() if about["section"]]


def add_arguments(parser: argparse.ArgumentParser, options: type[Options] = Options) -> None:
    sections = {name: parser.add_argument_group(name) for name in (MODEL, METHOD, STOPPING)}
    for option in fields(options):
        about = DESCRIPTIONS[option.name]
        if about["section"]:
            shown = option.default is not None and option.default is not False
            sections[about["section"]].add_argument(
                about.get("flag", f"--{option.name.replace('_', '-')}"),
                dest=option.name,
                metavar=about["metavar"],
                help=about["text"] + (f" (default: {option.default})" if shown else ""),
                **PARSERS.get(about["metavar"], {}),
                **({"nargs": "?", "const": about["alone"]} if "alone" in about else {}),
            )
    sections[METHOD].add_argument(
        "--threshold",
        type=int,
        metavar="T",
        help="hold the hybrid at T inverted singular values: 0 is ALS, and the rank is plain AMDM",
    )
    sections[METHOD].add_argument(
        "--metric",
        action="append",
        metavar="MODE=FILE",
        help="a Mahalanobis fit, with this mode's covariance matrix or variances in an .npy file; "
        "repeat it for other modes",
    )
    parser.set_defaults(saves_on_signal=True, init=Options.init)


def check_outputs(arguments: argparse.Namespace, *outputs: str) -> None:
    """Refuse outputs that would replace an input or each other."""
    metrics = [text.partition("=")[2] for text in arguments.metric or ()]
    # A starting model may be refined in place.
    inputs = arguments.input, arguments.mask, arguments.entry_weights, *metrics
    checkpoint = arguments.checkpoint
    for output in outputs:
        common.check_output(output, *inputs)
        if checkpoint and os.path.realpath(output) == os.path.realpath(checkpoint):
            raise InputError(f"the output {output} is also the checkpoint; choose another name")
    if checkpoint:
        common.check_output(checkpoint, *inputs)


def load_with_options(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The tensor, and the options for `cp`."""
    from parcpd.io.models import load_model

    world, init = common.world(), arguments.init
    if init not in INITS:
        init = world.from_root(lambda: load_model(arguments.init))
    tensor = common.load_input(arguments)
    given = {name: value for name in FLAGS if (value := vars(arguments).get(name)) is not None}
    return tensor, given | {
        "method": world.from_root(lambda: _method(arguments, tensor.axes)),
        "init": init,
        "constraints": _constraints(arguments.constraints or ()),
        "progress": not arguments.quiet,
    }


def _constraints(texts: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts:
        mode, _, names = text.rpartition("=")
        if not mode:
            raise InputError(f"--constraints takes MODE=NAME,..., such as 1=unimodal; got {text}")
        found.setdefault(mode, []).extend(names.split(","))
    return found


def _method(arguments: argparse.Namespace, axes: Any) -> Any:
    from parcpd.api.metric_methods import Hybrid, Mahalanobis

    if arguments.metric:
        if arguments.method or arguments.threshold is not None:
            raise InputError("--metric is a method of its own; leave out --method and --threshold")
        return Mahalanobis(_metrics(arguments.metric, axes))
    if arguments.threshold is not None:
        if arguments.method not in (None, "hybrid"):
            raise InputError(f"--threshold belongs to --method hybrid, not {arguments.method}")
        return Hybrid(arguments.threshold)
    return arguments.method or Options.method


def _metrics(texts: list[str], axes: Any) -> list[Any]:
    from parcpd.model.axis import mode_number

    metrics: list[Any] = [None] * len(axes)
    for text in texts:
        name, _, path = text.partition("=")
        if not path or metrics[mode := mode_number(axes, name, "--metric")] is not None:
            raise InputError(f"--metric takes MODE=FILE, once for each mode; got {text}")
        metrics[mode] = _read_metric(path)
    return metrics


def _read_metric(path: str) -> Any:
    import numpy as np

    with explained("read", path):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise InputError(f"cannot read the metric {path} as an .npy file: {error}") from error
