"""The command line. Each subcommand's module has `add_arguments` and `run`.

They import the library inside `run`, so that `--help` answers at once.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import time
import warnings
from collections.abc import Sequence
from typing import NoReturn

from parcpd import signals
from parcpd.cli import common, convert, fit, generate, info, plan, reconstruct, report, scan
from parcpd.errors import InputError
from parcpd.parallel.launcher import launched_index
from parcpd.version import __version__

COMMANDS = (fit, scan, report, generate, reconstruct, info, convert, plan)
BAD_INPUT = 2


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def make_parser() -> Parser:
    parser = Parser(
        prog="parcpd",
        description="CP decomposition of dense tensors. Start it with mpiexec or srun to use "
        "several processes.",
        epilog="Exit codes: 0 finished, 2 bad input, 75 stopped by a signal with the work saved, "
        "any other a fault.",
    )
    parser.add_argument("--version", action="version", version=f"parcpd {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        summary, _, example = str(module.__doc__).partition("\n\n")
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=summary[0].lower() + summary[1:-1],
            description=summary,
            epilog=example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with contextlib.redirect_stdout(io.StringIO() if launched_index() else sys.stdout):
            parsed = make_parser().parse_args(arguments)
        deferred = getattr(parsed, "saves_on_signal", False)
        if deferred and arguments is None:  # for good: a late signal must not spoil the exit code
            signals.catch()
        with signals.deferring(deferred), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return parsed.run(parsed) or 0
    except InputError as error:
        _report(error)
        return BAD_INPUT


def _show_warning(message: object, *where: object, **file: object) -> None:
    print(f"parcpd: warning: {message}", file=sys.stderr, flush=True)


def _report(error: InputError) -> None:
    """Print once, before any process exits: a launcher may kill the rest when one does."""

    def say() -> None:
        print(f"parcpd: error: {error}", file=sys.stderr, flush=True)

    try:
        common.world().from_root(say)
    except InputError:  # MPI itself is the trouble
        if launched_index():
            time.sleep(2)
        else:
            say()
