"""The options of a fit, which `fit` and `scan` share."""

from __future__ import annotations

import argparse
import os
from typing import Any

from parcpd import defaults
from parcpd.cli import common
from parcpd.errors import InputError
from parcpd.files import explained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser.add_argument_group("model").add_argument)
    _add_method_arguments(parser.add_argument_group("method").add_argument)
    _add_stopping_arguments(parser.add_argument_group("stopping and resuming").add_argument)
    parser.set_defaults(saves_on_signal=True)


def _add_model_arguments(add: Any) -> None:
    add(
        "--nonnegative",
        nargs="?",
        const=True,
        type=common.integers,
        metavar="MODES",
        help="keep the factors non-negative: all, or those of MODES such as 1,2",
    )
    add("--ridge", type=float, default=0, help="a penalty on the factors' squared norms")
    add(
        "--mask",
        metavar="FILE",
        help="1 where an entry is observed and 0 where not; NaN is missing without it",
    )
    add(
        "--fixed-modes",
        type=common.integers,
        metavar="MODES",
        help="keep these factors of --init, as when scoring new samples",
    )


def _add_method_arguments(add: Any) -> None:
    add(
        "--method",
        choices=defaults.METHODS,
        help="auto reaches the best fit soonest; als is the textbook method; amdm finds exact "
        f"models; hybrid goes from amdm to als; opt is L-BFGS (default: {defaults.METHOD})",
    )
    add(
        "--threshold",
        type=int,
        metavar="T",
        help="hold the hybrid at T inverted singular values: 0 is ALS, and the rank is plain AMDM",
    )
    add(
        "--metric",
        action="append",
        metavar="MODE=FILE",
        help="a Mahalanobis fit, with this mode's covariance matrix or variances in an .npy file; "
        "repeat it for other modes",
    )
    add("--init", default="random", metavar="random|svd|MODEL", help="the first start")
    add("--starts", type=int, metavar="N", help="keep the best of N (default: 1; auto chooses)")
    add("--seed", type=int, default=0, help="for the random starts (default: 0)")


def _add_stopping_arguments(add: Any) -> None:
    add(
        "--tol",
        type=float,
        default=defaults.TOL,
        help="stop when a sweep gains less than this fraction of the error; 0 never does "
        "(default: %(default)g)",
    )
    add(
        "--max-sweeps",
        type=int,
        default=defaults.MAX_SWEEPS,
        metavar="N",
        help="end each start after N sweeps (default: %(default)s)",
    )
    add("--max-seconds", type=float, metavar="S", help="stop after the sweep that passes S seconds")
    add("--checkpoint", metavar="PATH", help="keep the state here, and resume from it if it exists")
    add(
        "--checkpoint-every",
        type=float,
        metavar="SECONDS",
        help=f"besides on a signal and at the end (default: {defaults.CHECKPOINT_SECONDS})",
    )


def check_outputs(arguments: argparse.Namespace, *outputs: str) -> None:
    """Refuse outputs that would replace an input or each other."""
    metrics = [text.partition("=")[2] for text in arguments.metric or ()]
    inputs = arguments.input, arguments.mask, *metrics  # a starting model may be refined in place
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
    if init not in defaults.INITS:
        init = world.from_root(lambda: load_model(arguments.init))
    tensor = common.load_input(arguments)
    names = "seed tol max_sweeps max_seconds nonnegative ridge fixed_modes mask".split()
    names += [n for n in ("checkpoint", "checkpoint_every") if getattr(arguments, n) is not None]
    return tensor, {name: getattr(arguments, name) for name in names} | {
        "method": world.from_root(lambda: _method(arguments, tensor.ndim)),
        "init": init,
        "n_starts": arguments.starts,
        "progress": not arguments.quiet,
    }


def _method(arguments: argparse.Namespace, order: int) -> Any:
    from parcpd.api.metrics import Hybrid, Mahalanobis

    if arguments.metric:
        if arguments.method or arguments.threshold is not None:
            raise InputError("--metric is a method of its own; leave out --method and --threshold")
        return Mahalanobis(_metrics(arguments.metric, order))
    if arguments.threshold is not None:
        if arguments.method not in (None, "hybrid"):
            raise InputError(f"--threshold belongs to --method hybrid, not {arguments.method}")
        return Hybrid(arguments.threshold)
    return arguments.method or defaults.METHOD


def _metrics(texts: list[str], order: int) -> list[Any]:
    metrics: list[Any] = [None] * order
    for text in texts:
        mode, _, path = text.partition("=")
        well_formed = path and mode.isdecimal() and int(mode) < order
        if not well_formed or metrics[int(mode)] is not None:
            raise InputError(f"--metric takes MODE=FILE, once for a mode below {order}; got {text}")
        metrics[int(mode)] = _read_metric(path)
    return metrics


def _read_metric(path: str) -> Any:
    import numpy as np

    with explained("read", path):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise InputError(f"cannot read the metric {path} as an .npy file: {error}") from error
