"""Predict the grid, memory, traffic and time of a fit.

example:
  parcpd plan --shape 4000,4000,4000 --rank 50 --processes 512
"""

from __future__ import annotations

import argparse
import json

from parcpd.api.options import METHODS
from parcpd.base import console
from parcpd.base.errors import InputError
from parcpd.base.text import shape_text, size_text
from parcpd.cli import common
from parcpd.parallel.launcher import launched_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", metavar="INPUT", help="a sparse tensor's file, in place of --shape")
    add("--shape", type=common.integers, metavar="I,J,K", help="each mode's length")
    common.add_rank(parser)
    add("--nonzeros", type=int, metavar="N", help="of a sparse tensor of that shape")
    add("--unlisted", choices=["zero", "missing"], help="what its other entries are")
    parser.add_argument("-n", "--processes", type=int, required=True, help="one core each")
    parser.add_argument("--loss", default="gaussian", metavar="NAME", help="as for fit")
    parser.add_argument(
        "--entry-weights", action="store_true", help="if the fit has a file of them"
    )
    parser.add_argument("--method", default="als", choices=METHODS, help="(default: als)")
    parser.add_argument("--starts", dest="n_starts", type=int, metavar="N", help="as for fit")
    parser.add_argument(
        "--missing", type=float, default=0.0, metavar="FRACTION", help="of a dense tensor's entries"
    )
    parser.add_argument("--storage", choices=["streamed"], help="if the tensor stays in its file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    common.add_layout_arguments(parser, device=False)


def run(arguments: argparse.Namespace) -> int:
    from parcpd.api.plan import plan

    if (arguments.input is None) == (arguments.shape is None):
        raise InputError("give either --shape or a sparse tensor's file")
    shape = arguments.shape
    if arguments.input:
        from parcpd.io.loading import load
        from parcpd.parallel.group import ALONE

        shape = load(arguments.input, unlisted=arguments.unlisted, storage="sparse", comm=ALONE)
    names = ["rank", "processes", "grid", "dtype", "loss", "entry_weights", "nonzeros"]
    names += ["method", "n_starts", "missing", "storage"]
    options = {name: getattr(arguments, name) for name in names}
    found = plan(shape, **options, unlisted=arguments.unlisted or "zero")
    held = shape_text(found.block)
    if found.nonzeros:
        held = f"{found.nonzeros:,} entries, and {held} rows of the factors"
    table = (
        f"grid                {shape_text(found.grid)}\n"
        f"largest block       {held}\n"
        f"memory per process  {size_text(found.memory_bytes)}\n"
        f"sent per sweep      {found.words:,} words ({size_text(found.bytes_sent)}) per process, "
        f"in {found.collectives} collectives\n"
        f"time per sweep      {found.seconds_per_sweep * 1e3:.4g} ms predicted, of which "
        f"{found.communication_seconds * 1e3:.3g} ms is communication\n"
        f"efficiency          {found.efficiency:.0%} predicted"
    )
    if launched_index():  # not `world`, since a login node need not be able to start MPI
        return 0
    return (
        0
        if console.show(json.dumps(vars(found)) if arguments.json else table)
        else common.NOT_AS_ASKED
    )
