"""Fit a CP model to a tensor.

example:
  mpiexec -n 4 parcpd fit x.npy --rank 10 -o model.npz
"""

from __future__ import annotations

import argparse
import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parcpd.base import console
from parcpd.base.progress import current_progress
from parcpd.base.stopwatch import timing
from parcpd.cli import common, fit_flags, profile
from parcpd.cli.model_output import ModelOutput, Saved

if TYPE_CHECKING:
    from parcpd.api.result import Result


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
    fit_flags.add_arguments(parser)
    common.add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from parcpd.api.fit import cp
    from parcpd.model.model_file import check_model_output

    world = common.world()
    stem = f"{re.sub(r'[][*?]', '', Path(arguments.input).stem) or 'model'}-rank{arguments.rank}"
    output = ModelOutput(arguments.output, stem, arguments.init)
    fit_flags.check_outputs(arguments, output.planned)
    world.from_root(lambda: check_model_output(output.planned))
    if arguments.checkpoint:
        world.from_root(output.remove_leftovers)

    with timing() if arguments.profile else nullcontext() as stopwatch:
        tensor, options = fit_flags.load_with_options(arguments)
        common.say(arguments, f"{arguments.input}: {common.describe(tensor)}")
        current_progress().begin(f"fitting rank {arguments.rank}")
        result = cp(tensor, arguments.rank, **options, gather=tensor.storage == "sparse")
        model: Any = result.model
        save = partial(output.save, interrupted=result.interrupted)
        saved = (
            world.from_root(partial(save, model))
            if tensor.storage == "sparse"
            else model.on_root(save)
        )
    outcome = {key: value for key, value in result.model.metadata.items() if key != "history"}
    outcome |= {"rank": arguments.rank, "output": saved.path}
    if stopwatch:
        outcome["profile"] = profile.spread(stopwatch)
    common.finish(arguments, str(result), outcome)
    if world.index == 0:
        _tell_where(arguments, saved, str(result))
        if stopwatch:
            console.say(profile.table(outcome["profile"]))
    return _exit_code(arguments, result, saved)


def _tell_where(arguments: argparse.Namespace, saved: Saved, summary: str) -> None:
    """Even --quiet does not hide what the user could learn in no other way."""
    if saved.rescued:  # the error has said where the model is
        if arguments.quiet and saved.path is None:
            console.say(summary)
    elif arguments.output and saved.path != arguments.output:
        console.say(f"saved {saved.path}, which is unfinished; {arguments.output} is unchanged")
    elif not arguments.quiet or not (arguments.output or arguments.json):
        console.say(f"saved {saved.path}")


def _exit_code(arguments: argparse.Namespace, result: Result, saved: Saved) -> int:
    code = common.exit_code(result)
    resumable = code == common.INTERRUPTED and arguments.checkpoint
    if resumable or not saved.rescued:
        return code
    return common.NOT_AS_ASKED if saved.path else common.NOT_SAVED
