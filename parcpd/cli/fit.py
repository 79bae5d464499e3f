"""Fit a CP model to a tensor.

example:
  mpiexec -n 4 parcpd fit x.npy --rank 10 -o model.npz
"""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from parcpd.cli import common, fitting, profile
from parcpd.files import remove_leftovers, unused_name, write_under_new_name
from parcpd.stopwatch import timing

if TYPE_CHECKING:
    from parcpd.api.result import Result
    from parcpd.tensor.dense import Tensor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_rank(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="MODEL",
        help="the model file: .npz, or .mat, .csv or .tns for other programs "
        "(default: a new name in the working folder)",
    )
    common.add_output_arguments(parser)
    parser.add_argument(
        "--profile", action="store_true", help="show where the time went, over the processes"
    )
    fitting.add_arguments(parser)
    common.add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from parcpd.api.fit import cp
    from parcpd.io.models import check_model_output

    world = common.world()
    stem = f"{Path(arguments.input).stem}-rank{arguments.rank}"
    planned = arguments.output or unused_name(stem, ".npz")
    fitting.check_outputs(arguments, planned)
    world.from_root(lambda: check_model_output(planned))
    if arguments.checkpoint and arguments.output:  # an earlier run of this job may have been killed
        world.from_root(lambda: remove_leftovers(planned))

    def save() -> str:
        if not arguments.output:
            return write_under_new_name(stem, ".npz", result.model.save)
        result.model.save(planned)
        return planned

    with timing() if arguments.profile else nullcontext() as stopwatch:
        tensor, options = fitting.load_with_options(arguments)
        common.say(arguments, f"{arguments.input}: {common.describe(tensor)}")
        result = cp(tensor, arguments.rank, **options)
        output = world.from_root(save)
    outcome = {key: value for key, value in result.model.metadata.items() if key != "history"}
    outcome |= {"rank": arguments.rank, "output": output}
    if stopwatch:
        outcome["profile"] = profile.spread(stopwatch)
    common.finish(arguments, f"{_summary(result, tensor)}\nsaved {output}", outcome)
    if world.index == 0 and stopwatch:
        print(profile.table(outcome["profile"]), file=sys.stderr)
    if world.index == 0 and arguments.quiet and not (arguments.output or arguments.json):
        print(f"saved {output}", file=sys.stderr)
    return common.INTERRUPTED if result.interrupted else 0


def _summary(result: Result, tensor: Tensor) -> str:
    lines = [
        result.stop_reason,
        f"rank {result.model.rank}: relative error {result.rel_error:.6g}, fit {result.fit:.4%}, "
        f"after {result.sweeps} sweep{'s' * (result.sweeps != 1)} and {result.seconds:.3g} s",
    ]
    if result.missing:
        share = result.missing / tensor.size
        lines.append(f"{result.missing:,} entries ({share:.1%}) are missing, and not in the error")
    if result.n_starts > 1:
        lines.append(f"{result.agreeing_starts} of {result.n_starts} starts found this model")
    if result.degenerate and "degenerate" not in result.stop_reason:
        lines.append("some components nearly cancel, so the model is degenerate")
    return "\n".join(lines)
