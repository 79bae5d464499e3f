"""Score new samples with a model.

example:
  parcpd project model.npz new.nc -o scores.csv
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from parcpd.cli import common

if TYPE_CHECKING:
    from parcpd.base.types import Array
    from parcpd.model.axis import Axis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .csv table of the scores, or else a model file of the new samples (default: the "
        "scores are only printed)",
    )
    add("--mask", metavar="FILE", help="1 where an entry is observed")
    add("--entry-weights", metavar="FILE", help="the new entries' weights, if the fit had any")
    common.add_sample_mode(parser)
    common.add_output_arguments(parser)
    common.add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from parcpd.api.scoring import project
    from parcpd.io.models import load_model
    from parcpd.model.axis import mode_number
    from parcpd.model.model_file import check_model_output, save_scores

    world, output = common.world(), arguments.output
    model = world.from_root(lambda: load_model(arguments.model))
    named = {"mask": arguments.mask, "entry_weights": arguments.entry_weights}
    if output:
        common.check_output(output, arguments.model, arguments.input, *named.values())
        world.from_root(lambda: check_model_output(output))
    result = project(model, common.load_input(arguments), arguments.mode, **named)
    mode = mode_number(model.axes, arguments.mode)
    axis, scores = result.model.axes[mode], result.model.scores(mode)
    if output and Path(output).suffix.lower() == ".csv":
        world.from_root(lambda: save_scores(output, axis, scores))
    elif output:
        world.from_root(lambda: result.model.save(output))
    code = 0 if output or arguments.json else common.answer(_table(axis, scores))
    outcome = {
        "rel_error": result.rel_error,
        "samples": list(map(axis.index_name, range(len(scores)))),
        "scores": [[x if x == x else None for x in row] for row in scores.tolist()],
        "output": output,
    }
    saved = f"\nsaved {output}" if output else ""
    common.finish(arguments, f"relative error {result.rel_error:.6g}{saved}", outcome)
    return code


def _table(axis: Axis, scores: Array) -> str:
    names = [axis.name or "", *map(axis.index_name, range(len(scores)))]
    cells = [[f"component {r}" for r in range(scores.shape[1])]]
    cells += [[f"{x:.6g}" if x == x else "unknown" for x in row] for row in scores.tolist()]
    width = max(map(len, names))
    rows = zip(names, cells, strict=True)
    return "\n".join(f"{name:{width}}" + "".join(f"{c:>14}" for c in row) for name, row in rows)
