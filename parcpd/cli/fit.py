"""Fit a CP model to a tensor.

example:
  mpiexec -n 4 parcpd fit x.npy --rank 10 -o model.npz
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any

from parcpd import defaults
from parcpd.cli import common
from parcpd.errors import InputError
from parcpd.files import explained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")
    parser.add_argument(
        "-o",
        "--output",
        metavar="MODEL",
        help="the model file to write (default: a new name in the working folder)",
    )
    common.add_output_arguments(parser)
    method = parser.add_argument_group("method")
    method.add_argument(
        "--method",
        choices=defaults.METHODS,
        help="als is least squares; amdm finds exact models in a few sweeps; hybrid goes from amdm "
        f"to als; opt is L-BFGS (default: {defaults.METHOD})",
    )
    method.add_argument(
        "--threshold",
        type=int,
        metavar="T",
        help="hold the hybrid at T inverted singular values: 0 is ALS, and the rank is plain AMDM",
    )
    method.add_argument(
        "--metric",
        action="append",
        metavar="MODE=FILE",
        help="a Mahalanobis fit, with this mode's covariance matrix or variances in an .npy file; "
        "repeat it for other modes",
    )
    method.add_argument(
        "--init",
        default="random",
        metavar="random|svd|MODEL",
        help="the starting point (default: random)",
    )
    method.add_argument("--seed", type=int, default=0, help="for the random start (default: 0)")
    stopping = parser.add_argument_group("stopping")
    stopping.add_argument(
        "--tol",
        type=float,
        default=defaults.TOL,
        help="stop when a sweep gains less than this fraction of the error; 0 never does "
        "(default: %(default)g)",
    )
    stopping.add_argument(
        "--max-sweeps",
        type=int,
        default=defaults.MAX_SWEEPS,
        metavar="N",
        help="stop after N sweeps (default: %(default)s)",
    )
    stopping.add_argument(
        "--max-seconds", type=float, metavar="S", help="stop after the sweep that passes S seconds"
    )
    common.add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.api.fit import cp
    from parcpd.model_file import load_model

    world, init = common.world(), arguments.init
    common.check_output(arguments.output or _unused_name(arguments), arguments.input)
    if init not in ("random", "svd"):
        init = world.from_root(lambda: load_model(arguments.init))
    tensor = common.load_input(arguments)
    result = cp(
        tensor,
        arguments.rank,
        method=world.from_root(lambda: _method(arguments, tensor.ndim)),
        init=init,
        seed=arguments.seed,
        tol=arguments.tol,
        max_sweeps=arguments.max_sweeps,
        max_seconds=arguments.max_seconds,
        progress=not arguments.quiet,
    )

    def save() -> str:
        output = arguments.output or _claim_name(arguments)
        result.model.save(output)
        return output

    output = world.from_root(save)
    outcome = {key: value for key, value in result.model.metadata.items() if key != "history"}
    common.finish(
        arguments,
        f"{arguments.input}: {common.describe(tensor)}\n"
        f"{result.stop_reason}, after {result.sweeps} sweeps and {result.seconds:.3g} s\n"
        f"rank {arguments.rank}: relative error {result.rel_error:.6g}, fit {result.fit:.4%}\n"
        f"saved {output}",
        outcome | {"rank": arguments.rank, "output": output},
    )
    if arguments.quiet and not arguments.output and not arguments.json and world.index == 0:
        print(f"saved {output}", file=sys.stderr)


def _method(arguments: argparse.Namespace, order: int) -> Any:
    from parcpd.api.metrics import Hybrid, Mahalanobis

    if arguments.metric:
        if arguments.method or arguments.threshold is not None:
            raise InputError("--metric is a method of its own; leave out --method and --threshold")
        metrics: list[Any] = [None] * order
        for text in arguments.metric:
            mode, _, path = text.partition("=")
            if (
                not (path and mode.isdecimal() and int(mode) < order)
                or metrics[int(mode)] is not None
            ):
                raise InputError(
                    f"--metric takes MODE=FILE, once for a mode below {order}; got {text}"
                )
            metrics[int(mode)] = _read_metric(path)
        return Mahalanobis(metrics)
    if arguments.threshold is not None:
        if arguments.method not in (None, "hybrid"):
            raise InputError(f"--threshold belongs to --method hybrid, not {arguments.method}")
        return Hybrid(arguments.threshold)
    return arguments.method or defaults.METHOD


def _read_metric(path: str) -> Any:
    import numpy as np

    with explained("read", path):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise InputError(f"cannot read the metric {path} as an .npy file: {error}") from error


def _unused_name(arguments: argparse.Namespace) -> str:
    stem = f"{Path(arguments.input).stem}-rank{arguments.rank}"
    names = (f"{stem}.npz" if n == 1 else f"{stem}-{n}.npz" for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _claim_name(arguments: argparse.Namespace) -> str:
    """Create the file, so that jobs that end together cannot choose the same name."""
    while True:
        with contextlib.suppress(FileExistsError), open(name := _unused_name(arguments), "x"):
            return name
