"""Write a random tensor of known rank, the same on any number of processes.

example:
  parcpd generate x.npy --shape 100,100,100 --rank 10 --noise 0.01
"""

from __future__ import annotations

import argparse

from parcpd.base.progress import current_progress
from parcpd.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help=common.TENSOR_OUTPUT_HELP)
    common.add_shape_and_rank(parser)
    parser.add_argument(
        "--noise",
        type=float,
        default=0,
        help="the norm of Gaussian noise, relative to the model's (default: 0)",
    )
    parser.add_argument(
        "--collinearity",
        type=float,
        default=0,
        help="the correlation between a factor's columns, from 0 to below 1 (default: 0)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the random numbers (default: 0)")
    parser.add_argument(
        "--nonzeros", type=int, metavar="N", help="a sparse tensor of about so many"
    )
    parser.add_argument(
        "--unlisted",
        choices=["zero", "missing"],
        default="zero",
        help="zero lists counts of events, and missing lists entries at random (default: zero)",
    )
    common.add_output_arguments(parser)
    common.add_layout_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.data.synthetic import synthetic

    common.check_tensor_output(arguments.output)
    names = (
        "shape",
        "rank",
        "noise",
        "collinearity",
        "seed",
        "nonzeros",
        "unlisted",
        "grid",
        "dtype",
        "device",
    )
    current_progress().begin("generating the tensor")
    tensor, _ = synthetic(**{name: getattr(arguments, name) for name in names})
    common.write_tensor(arguments, tensor)
