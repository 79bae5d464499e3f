"""The command line. Each subcommand's module has `add_arguments` and `run`.

They import the library inside `run`, so that `--help` answers at once.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

from parcpd.base import console, signals
from parcpd.base.errors import InputError
from parcpd.base.progress import current_progress, progress_display
from parcpd.base.version import __version__
from parcpd.cli import (
    common,
    convert_command,
    fit_command,
    generate_command,
    info_command,
    plan_command,
    plot_command,
    project_command,
    reconstruct_command,
    report_command,
    scan_command,
    validate_command,
)
from parcpd.parallel.launcher import launched_index, launched_processes

COMMANDS = (
    fit_command,
    scan_command,
    validate_command,
    plot_command,
    report_command,
    project_command,
    generate_command,
    reconstruct_command,
    info_command,
    convert_command,
    plan_command,
)

SOLITARY = ("info", "plan", "plot", "--help", "--version")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def make_parser() -> Parser:
    parser = Parser(
        prog="parcpd",
        description="CP decomposition of tensors. Start it with mpiexec or srun to use "
        "several processes.",
        epilog="Exit codes: 0 finished, 2 bad input, 73 the model could not be saved, 74 an output "
        "could not be written as asked, 75 stopped by a signal with the work saved, "
        "any other a fault.",
    )
    parser.add_argument("--version", action="version", version=f"parcpd {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        summary, _, example = str(module.__doc__).partition("\n\n")
        command = commands.add_parser(
            module.__name__.rpartition(".")[2].removesuffix("_command"),
            help=summary[0].lower() + summary[1:-1],
            description=summary,
            epilog=example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    command = next(iter(sys.argv[1:] if arguments is None else arguments), None)
    is_solitary = command in SOLITARY and "mpi4py.MPI" not in sys.modules
    if is_solitary and launched_index():
        return 0
    with common.by_itself(is_solitary):
        return _run(arguments)


def _run(arguments: Sequence[str] | None) -> int:
    try:
        with contextlib.redirect_stdout(io.StringIO() if launched_index() else sys.stdout):
            parsed = make_parser().parse_args(arguments)
        deferred = getattr(parsed, "saves_on_signal", False)
        if deferred and arguments is None:  # for good: a late signal must not spoil the exit code
            signals.catch()
        with signals.deferring(deferred), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            with _memory_limit(parsed), progress_display(common.speaks(parsed)):
                return parsed.run(parsed) or 0
    except InputError as error:
        _report(error)
        return common.BAD_INPUT
    except MemoryError as error:
        if launched_processes() > 1:  # the others know nothing of it, so the job must abort
            raise
        console.say(f"parcpd: error: there is not enough memory. {error}".rstrip())
        return common.BAD_INPUT


@contextlib.contextmanager
def _memory_limit(arguments: argparse.Namespace) -> Iterator[None]:
    name, limit = "PARCPD_MAX_MEMORY", getattr(arguments, "max_memory", None)
    before = os.environ.get(name, "")
    os.environ[name] = limit or before
    try:
        yield
    finally:
        os.environ[name] = before


def _show_warning(message: object, *where: object, **file: object) -> None:
    current_progress().clear()
    console.say(f"parcpd: warning: {message}")


def _report(error: InputError) -> None:
    """Print once, before any process exits: a launcher may kill the rest when one does."""

    def say() -> None:
        console.say(f"parcpd: error: {error}")

    try:
        common.world().from_root(say)
    except InputError:  # MPI itself is the trouble
        if launched_index():
            time.sleep(2)
        else:
            say()
