"""Fit several ranks, compare them and suggest one.

example:
  parcpd scan x.npy --ranks 1-8 --plot scan.png
"""

from __future__ import annotations

import argparse
import re

from parcpd.api.options import ScanOptions
from parcpd.base.progress import current_progress
from parcpd.cli import common, fit_flags

MOST_RANKS = 1000


def rank_list(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high < low + MOST_RANKS:
            raise argparse.ArgumentTypeError(
                f"expected up to {MOST_RANKS} ranks from 1 upward, such as 1-8 or 2,4,6; "
                f"got {text!r}"
            )
        ranks += range(low, high + 1)
    return ranks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        type=rank_list,
        required=True,
        metavar="1-8",
        help="a range, or a list such as 2,4,6",
    )
    parser.add_argument("-o", "--plot", metavar="FILE", help="draw the scan: .png, .svg or .pdf")
    common.add_output_arguments(parser)
    fit_flags.add_arguments(parser, ScanOptions)
    common.add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from parcpd.analysis.figures.canvas import check_image_output, save_image
    from parcpd.api.scan import scan_ranks

    world, plot = common.world(), arguments.plot
    fit_flags.check_outputs(arguments, *([] if plot is None else [plot]))
    if plot is not None:
        world.from_root(lambda: check_image_output(plot))
    tensor, options = fit_flags.load_with_options(arguments)
    common.say(arguments, f"{arguments.input}: {common.describe(tensor)}")
    current_progress().begin("holding out a tenth of the entries")
    scan = scan_ranks(tensor, arguments.ranks, **options)
    printing = 0 if arguments.json else common.answer(str(scan))
    if scan.interrupted:
        plot = None
    if plot is not None:
        world.from_root(lambda: save_image(scan.figure(), plot))
    where = {"shape": tensor.shape, "grid": tensor.grid, "processes": world.size, "plot": plot}
    message = f"saved {plot}" if plot else f"scanned {len(scan.rows)} ranks"
    common.finish(
        arguments, message, {k: v for k, v in vars(scan).items() if k != "models"} | where
    )
    return common.exit_code(scan) or printing
