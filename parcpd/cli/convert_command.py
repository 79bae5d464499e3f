"""Write a tensor in another format.

example:
  mpiexec -n 4 parcpd convert data.mat x.h5 --variable X --select :,10:,:
"""

from __future__ import annotations

import argparse

from parcpd.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser)
    parser.add_argument("output", metavar="OUTPUT", help=common.TENSOR_OUTPUT_HELP)
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    common.check_tensor_output(arguments.output, arguments.input)
    tensor = common.load_input(arguments)
    common.check_tensor_output(arguments.output, *map(str, tensor.source_files))
    common.write_tensor(arguments, tensor)
