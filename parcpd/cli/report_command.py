"""Write one HTML page with a model's plots and diagnostics.

example:
  parcpd report model.npz --data x.npy -o report.html
"""

from __future__ import annotations

import argparse

from parcpd.base.errors import InputError
from parcpd.base.progress import current_progress
from parcpd.cli import common, fitted_data, groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file")
    add("-o", "--output", required=True, metavar="PAGE", help="the HTML file to write")
    groups.add_argument(parser)
    fitted_data.add_arguments(parser, ", for the findings and the figures that need it")


def run(arguments: argparse.Namespace) -> None:
    from parcpd.analysis.figures.canvas import require_matplotlib
    from parcpd.api.report import report
    from parcpd.io.models import load_model

    world, output = common.world(), arguments.output
    world.from_root(require_matplotlib)
    model = world.from_root(lambda: load_model(arguments.model))
    inputs = arguments.model, groups.file_of(arguments), *fitted_data.input_files(arguments, model)
    common.check_output(output, *inputs)
    options = {"mode": arguments.mode, "color_by": world.from_root(lambda: groups.read(arguments))}
    if arguments.data is None:
        _refuse_data_options(arguments)
        current_progress().begin("diagnosing the model")
        diagnosis = world.from_root(lambda: report(model, output, **options))
    else:
        tensor, named = fitted_data.load_data(arguments, model)
        current_progress().begin("comparing the model with the data")
        diagnosis = report(model, output, tensor, **named, **options)
    outcome = fitted_data.as_json(diagnosis) | {"output": output}
    common.finish(arguments, f"{diagnosis}\nwrote {output}", outcome)


def _refuse_data_options(arguments: argparse.Namespace) -> None:
    others = [
        name
        for name in ("mask", "entry_weights", "as_is", "grid", "dtype")
        if getattr(arguments, name)
    ]
    for name in (*common.reading_options(arguments), *others):
        raise InputError(f"--{name.replace('_', '-')} needs --data")
