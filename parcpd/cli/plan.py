"""Predict the grid, memory, traffic and time of a fit.

example:
  parcpd plan --shape 4000,4000,4000 --rank 50 --processes 512
"""

from __future__ import annotations

import argparse
import json

from parcpd.cli import common
from parcpd.errors import shape_text, size_text
from parcpd.parallel.launcher import launched_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_shape_and_rank(parser)
    parser.add_argument("-n", "--processes", type=int, required=True, help="one core each")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    common.add_layout_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.api.plan import plan

    names = ("shape", "rank", "processes", "grid", "dtype")
    found = plan(**{name: getattr(arguments, name) for name in names})
    table = (
        f"grid                {shape_text(found.grid)}\n"
        f"largest block       {shape_text(found.block)}\n"
        f"memory per process  {size_text(found.memory_bytes)}\n"
        f"sent per sweep      {found.words:,} words ({size_text(found.bytes_sent)}) per process, "
        f"in {found.collectives} collectives\n"
        f"time per sweep      {found.seconds_per_sweep * 1e3:.4g} ms predicted, of which "
        f"{found.communication_seconds * 1e3:.3g} ms is communication\n"
        f"efficiency          {found.efficiency:.0%} predicted"
    )
    if launched_index() == 0:  # a login node need not be able to start MPI
        print(json.dumps(vars(found)) if arguments.json else table)
