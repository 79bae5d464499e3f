"""Arguments and output that several subcommands share."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from parcpd.errors import shape_text, size_text
from parcpd.files import check_writable
from parcpd.io.formats import FORMATS, TENSOR_SUFFIXES

if TYPE_CHECKING:
    from parcpd.parallel.group import Group
    from parcpd.tensor.dense import Tensor

INTERRUPTED = 75  # EX_TEMPFAIL: run it again
TENSOR_OUTPUT_HELP = f"the file to write: {', '.join(TENSOR_SUFFIXES)}"


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.lower().replace("x", ",").split(","))
    except ValueError:
        message = f"expected whole numbers with commas between, such as 4,2,1; got {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def add_shape_and_rank(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape", type=integers, required=True, metavar="I,J,K", help="each mode's length"
    )
    add_rank(parser)


def add_rank(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")


def add_layout_arguments(parser: argparse.ArgumentParser, default_dtype: str = "float64") -> None:
    group = parser.add_argument_group("layout")
    group.add_argument(
        "--grid",
        type=integers,
        metavar="2,2,1",
        help="processes along each mode (default: chosen from the shape)",
    )
    group.add_argument(
        "--dtype",
        choices=["float64", "float32"],
        help=f"the tensor's precision (default: {default_dtype})",
    )


def add_input_arguments(parser: argparse.ArgumentParser, positional: bool = True) -> None:
    """With `positional` off, the caller adds its own argument for the file."""
    if positional:
        parser.add_argument(
            "input",
            metavar="INPUT",
            help="the tensor: .npy, .mat, HDF5, NetCDF, Zarr, CSV, .tns and more",
        )
    add_reading_arguments(parser)
    add_layout_arguments(parser, "float32 stays, all else becomes float64")


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--variable",
        metavar="NAME",
        help="the array, or a table's column of values (default: the only one)",
    )
    group.add_argument(
        "--select", metavar="0:10,:,5:", help="the part to keep: a Python slice for each mode"
    )
    group.add_argument(
        "--format",
        choices=FORMATS,
        metavar="NAME",
        help=f"one of {', '.join(FORMATS)}; raw is float64, and raw32 is float32 "
        "(default: from the content)",
    )
    group.add_argument(
        "--shape", type=integers, metavar="I,J,K", help="each mode's length, for a raw file"
    )
    group.add_argument(
        "--order",
        choices=["F", "C"],
        help="a raw file's element order: F if the first index runs fastest (default: F)",
    )
    group.add_argument(
        "--index-base",
        type=int,
        choices=[0, 1],
        help="a sparse text file's first index (default: from the indices)",
    )


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as `load` names them."""
    names = ("variable", "select", "format", "shape", "order", "index_base")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def load_input(arguments: argparse.Namespace) -> Tensor:
    from parcpd.io.tensors import load

    options = reading_options(arguments)
    return load(arguments.input, **options, grid=arguments.grid, dtype=arguments.dtype)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress or summary")


def world() -> Group:
    from parcpd.parallel.group import group_of

    return group_of()


def check_output(path: str, *inputs: str | None) -> None:
    world().from_root(lambda: check_writable(path, *inputs))


def check_tensor_output(path: str, *inputs: str) -> None:
    from parcpd.io import outputs

    world().from_root(lambda: outputs.check_tensor_output(path, *inputs))


def say(arguments: argparse.Namespace, message: str) -> None:
    if world().index == 0 and not arguments.quiet:
        print(message, file=sys.stderr, flush=True)


def finish(arguments: argparse.Namespace, message: str, outcome: dict[str, Any]) -> None:
    say(arguments, message)
    if world().index == 0 and arguments.json:
        print(json.dumps(outcome), flush=True)


def describe(tensor: Tensor) -> str:
    size = size_text(tensor.size * tensor.dtype.itemsize)
    count = tensor.layout.group.size
    where = "1 process" if count == 1 else f"{count} processes as {shape_text(tensor.grid)}"
    return f"{shape_text(tensor.shape)} {tensor.dtype} ({size}) on {where}"


def write_tensor(arguments: argparse.Namespace, tensor: Tensor) -> None:
    from parcpd.io.outputs import save

    save(arguments.output, tensor)
    outcome = {"output": arguments.output, "shape": tensor.shape, "dtype": tensor.dtype.name}
    finish(arguments, f"wrote {arguments.output}: {describe(tensor)}", outcome)
