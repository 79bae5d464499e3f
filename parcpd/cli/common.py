"""Arguments and output that several subcommands share."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parcpd.parallel.group import Group
    from parcpd.tensor.dense import Tensor


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.lower().replace("x", ",").split(","))
    except ValueError:
        message = f"expected whole numbers with commas between, such as 4,2,1; got {text!r}"
        raise argparse.ArgumentTypeError(message) from None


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


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="the tensor: an .npy file")
    add_layout_arguments(parser, "float32 stays, all else becomes float64")


def load_input(arguments: argparse.Namespace) -> Tensor:
    from parcpd.io.tensors import load

    return load(arguments.input, grid=arguments.grid, dtype=arguments.dtype)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress or summary")


def world() -> Group:
    from parcpd.parallel.group import group_of

    return group_of()


def check_output(path: str, *inputs: str | None) -> None:
    from parcpd.files import check_writable

    world().from_root(lambda: check_writable(path, *inputs))


def say(arguments: argparse.Namespace, message: str) -> None:
    if world().index == 0 and not arguments.quiet:
        print(message, file=sys.stderr, flush=True)


def finish(arguments: argparse.Namespace, message: str, outcome: dict[str, Any]) -> None:
    say(arguments, message)
    if world().index == 0 and arguments.json:
        print(json.dumps(outcome), flush=True)


def describe(tensor: Tensor) -> str:
    from parcpd.errors import shape_text, size_text

    size, count = size_text(tensor.size * tensor.dtype.itemsize), tensor.layout.group.size
    where = "1 process" if count == 1 else f"{count} processes as {shape_text(tensor.grid)}"
    return f"{shape_text(tensor.shape)} {tensor.dtype} ({size}) on {where}"


def write_tensor(arguments: argparse.Namespace, tensor: Tensor) -> None:
    from parcpd.io.tensors import save

    save(arguments.output, tensor)
    outcome = {"output": arguments.output, "shape": tensor.shape, "dtype": tensor.dtype.name}
    finish(arguments, f"wrote {arguments.output}: {describe(tensor)}", outcome)
