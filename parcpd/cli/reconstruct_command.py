"""Write the tensor that a model stands for.

example:
  parcpd reconstruct model.npz -o fitted.npy
"""

from __future__ import annotations

import argparse

from parcpd.base.progress import current_progress
from parcpd.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file")
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help=common.TENSOR_OUTPUT_HELP
    )
    common.add_output_arguments(parser)
    common.add_layout_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.api.operations import reconstruct
    from parcpd.io.models import load_model

    common.check_tensor_output(arguments.output, arguments.model)
    model = common.world().from_root(lambda: load_model(arguments.model))
    current_progress().begin("reconstructing the tensor")
    common.write_tensor(arguments, reconstruct(model, **common.layout_options(arguments)))
