"""Arguments and output that several subcommands share."""

from __future__ import annotations

import argparse
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from parcpd.base import console
from parcpd.base.errors import InputError
from parcpd.base.files import check_writable
from parcpd.base.progress import current_progress
from parcpd.base.text import shape_text, size_text
from parcpd.io.registry import FORMATS, TENSOR_SUFFIXES

if TYPE_CHECKING:
    from parcpd.api.result import Result
    from parcpd.api.scan import Scan
    from parcpd.data.tensor import Tensor
    from parcpd.parallel.group import Group

# Exit codes. Those above 2 are from sysexits.h.
BAD_INPUT = 2
NOT_SAVED = 73  # EX_CANTCREAT: no place had room for the model
NOT_AS_ASKED = 74  # EX_IOERR: an output failed, and the messages say what was saved where
INTERRUPTED = 75  # EX_TEMPFAIL: run it again

_by_itself = ContextVar("by_itself", default=False)

TENSOR_OUTPUT_HELP = f"the file to write: {', '.join(TENSOR_SUFFIXES)}"


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.lower().replace("x", ",").split(","))
    except ValueError:
        message = f"expected whole numbers with commas between, such as 4,2,1; got {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def modes(text: str) -> list[str]:
    """Numbers or names, which only the tensor can check."""
    return [part.strip() for part in text.split(",")]


def band(text: str) -> list[Any]:
    parts = modes(text)
    return [*parts[:2], *map(float, parts[2:])]


def add_shape_and_rank(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape", type=integers, required=True, metavar="I,J,K", help="each mode's length"
    )
    add_rank(parser)


def add_rank(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")


def add_sample_mode(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode", default=0, help="the mode of the samples, by number or name (default: 0)"
    )


def add_layout_arguments(
    parser: argparse.ArgumentParser, default_dtype: str = "float64", device: bool = True
) -> None:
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
    group.add_argument(
        "--max-memory",
        metavar="2GB",
        help="the limit for each process (default: PARCPD_MAX_MEMORY, or else the detected one)",
    )
    if device:
        group.add_argument(
            "--device",
            choices=["cpu", "gpu"],
            default="cpu",
            help="where the tensor is kept and worked on; start one process for each GPU "
            "(default: cpu)",
        )


def layout_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("grid", "dtype", "device")}


def add_input_arguments(parser: argparse.ArgumentParser, positional: bool = True) -> None:
    """With `positional` off, the caller adds its own argument for the file."""
    if positional:
        parser.add_argument(
            "input",
            metavar="INPUT",
            help="the tensor: .npy, .mat, HDF5, NetCDF, Zarr, CSV, .tns and more; or a folder or a "
            "quoted pattern",
        )
    group = add_reading_arguments(parser)
    group.add_argument(
        "--band",
        action="append",
        dest="bands",
        type=band,
        metavar="A,B,WIDTH[,FACTOR]",
        help="take the entries as missing where mode A's value is within WIDTH of FACTOR (1) times "
        "mode B's, as for scatter; may be repeated",
    )
    group.add_argument(
        "--exclude",
        action="append",
        metavar="[MODE=]A,B",
        help="leave out the slices with these labels, such as outlying samples; with MODE=, they "
        "may be values or indices, and it may be repeated for other modes",
    )
    add_layout_arguments(parser, "float32 stays, all else becomes float64")


def add_reading_arguments(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--variable",
        metavar="NAME",
        help="the array, or a table's column of values (default: the only one)",
    )
    group.add_argument(
        "--select",
        metavar="0:10,:,5:",
        help="the part to keep: a Python slice for each mode, whose ends may be labels or dates",
    )
    group.add_argument(
        "--concat", metavar="MODE", help="join several files along this mode, in place of a new one"
    )
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet (default: the only one)")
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
    group.add_argument(
        "--modes",
        type=lambda text: next(csv.reader([text], skipinitialspace=True)),
        metavar="A,B,C",
        help="a table's columns of labels (default: all but that of the values)",
    )
    group.add_argument(
        "--count",
        action="store_true",
        default=None,
        help="count a table's rows, as in a log of events",
    )
    group.add_argument(
        "--missing-values",
        action="append",
        metavar="TEXT",
        help="text that marks a table's value as missing, such as '<LOD'; may be repeated",
    )
    group.add_argument(
        "--unlisted",
        choices=["zero", "missing"],
        help="what the entries are that sparse text or a table does not list",
    )
    group.add_argument(
        "--storage",
        choices=["dense", "sparse", "streamed"],
        help="how the tensor is held (default: sparse if it is large and few entries are listed, "
        "streamed if it does not fit in memory)",
    )
    return group


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The reading options that were given, as keyword arguments for `load`."""
    names = ["variable", "select", "format", "shape", "order", "index_base", "unlisted", "storage"]
    names += ["modes", "count", "missing_values", "concat", "sheet", "bands"]
    given = {name: value for name in names if (value := vars(arguments).get(name)) is not None}
    return given | (
        {"exclude": _excluded(texts)} if (texts := vars(arguments).get("exclude")) else {}
    )


def _excluded(texts: list[str]) -> Any:
    """Each is one line of CSV, so a label with a comma in it goes in quotes."""
    by_mode = defaultdict[str, list[str]](list)
    for mode, _, names in (text.rpartition("=") for text in texts):
        by_mode[mode] += next(csv.reader([names], skipinitialspace=True))
    if "" in by_mode and len(by_mode) > 1:
        raise InputError("give MODE= with every --exclude, or with none")
    return by_mode.get("", dict(by_mode))


def load_input(arguments: argparse.Namespace) -> Tensor:
    from parcpd.io.loading import load

    options = reading_options(arguments)
    return load(arguments.input, **options, **layout_options(arguments))


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress or summary")


def world() -> Group:
    from parcpd.parallel.group import ALONE, group_of

    return ALONE if _by_itself.get() else group_of()


@contextmanager
def by_itself(wanted: bool) -> Iterator[None]:
    """A command that has work for one process only starts no MPI, which a shell may not allow."""
    token = _by_itself.set(wanted)
    try:
        yield
    finally:
        _by_itself.reset(token)


def check_output(path: str, *inputs: str | None) -> None:
    world().from_root(lambda: check_writable(path, *inputs))


def check_tensor_output(path: str, *inputs: str) -> None:
    from parcpd.io import saving

    world().from_root(lambda: saving.check_tensor_output(path, *inputs))


def exit_code(outcome: Result | Scan) -> int:
    """Job scripts requeue on INTERRUPTED, which gains nothing if the checkpoint was not written."""
    if not outcome.interrupted:
        return 0
    return NOT_AS_ASKED if outcome.checkpoint_failed else INTERRUPTED


def speaks(arguments: argparse.Namespace) -> bool:
    """Process 0 tells of the work, unless --quiet was given or the command has no work to tell."""
    return not getattr(arguments, "quiet", True) and world().index == 0


def say(arguments: argparse.Namespace, message: str) -> None:
    if speaks(arguments):
        current_progress().clear()
        console.say(message)


def answer(text: str) -> int:
    """Collective: print what is a command's only result, and return the exit code."""
    current_progress().clear()
    return 0 if world().from_root(lambda: console.show(text)) else NOT_AS_ASKED


def finish(arguments: argparse.Namespace, message: str, outcome: dict[str, Any]) -> None:
    """Say `message`, and with --json print `outcome`."""
    say(arguments, message)
    if world().index == 0 and arguments.json:
        console.show(json.dumps(outcome))


def describe(tensor: Tensor) -> str:
    size = size_text(tensor.size * tensor.dtype.itemsize)
    if tensor.storage == "sparse":
        size = "sparse: {nonzeros:,} listed, the rest {unlisted}".format_map(vars(tensor))
    size += ", streamed" * (tensor.storage == "streamed")
    count = tensor.layout.group.size
    where = "1 process" if count == 1 else f"{count} processes as {shape_text(tensor.grid)}"
    if tensor.device == "gpu":
        from parcpd.kernels.gpu.cuda import card_name

        where += f" ({card_name()})"
    return f"{shape_text(tensor.shape)} {tensor.dtype} ({size}) on {where}"


def write_tensor(arguments: argparse.Namespace, tensor: Tensor) -> None:
    from parcpd.io.saving import save

    current_progress().begin(f"writing {arguments.output}")
    save(arguments.output, tensor)
    outcome = {"output": arguments.output, "shape": tensor.shape, "dtype": tensor.dtype.name}
    finish(arguments, f"wrote {arguments.output}: {describe(tensor)}", outcome)
