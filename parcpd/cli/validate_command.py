"""Check a model by split halves and the bootstrap, and record that in its file.

example:
  parcpd validate model.npz --data x.npy
"""

from __future__ import annotations

import argparse
from pathlib import Path

from parcpd.base.errors import InputError
from parcpd.cli import common, fitted_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file")
    add("-o", "--output", metavar="MODEL", help="where to save it (default: in its own file)")
    add("-n", "--refits", type=int, default=200, help="for the bootstrap (default: 200)")
    add("--seed", type=int, default=0, help="chooses the bootstrap's samples (default: 0)")
    fitted_data.add_arguments(parser, " of the fit", required=True)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.analysis.findings import on_replication
    from parcpd.api.validation import validate
    from parcpd.io.models import load_model

    world, output = common.world(), arguments.output or arguments.model
    model = world.from_root(lambda: load_model(arguments.model))
    # Another program's file may hold more than the model, which saving it again would lose.
    is_ours = arguments.output or "versions" in model.metadata
    if not is_ours or Path(output).suffix.lower() not in (".npz", ".mat"):
        raise InputError(f"{output} cannot keep what is found; give -o a new .npz or .mat file")
    common.check_output(output, *fitted_data.input_files(arguments, model))
    tensor, named = fitted_data.load_data(arguments, model)
    checked = validate(tensor, model, arguments.mode, arguments.refits, arguments.seed, **named)
    world.from_root(lambda: checked.save(output))
    finding, record = on_replication(checked), checked.metadata["validation"]
    outcome = {key: value for key, value in record.items() if key != "intervals"}
    outcome |= {"replicates": finding.level == "good", "output": output}
    common.finish(arguments, f"{finding.verdict}\nsaved {output}, with the intervals", outcome)
