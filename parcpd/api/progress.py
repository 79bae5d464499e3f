"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from parcpd.solve.state import Sweep

LOG_EVERY_SECONDS = 10


@contextmanager
def progress_display(shown: bool, max_sweeps: int) -> Iterator[Callable[[Sweep], None]]:
    if not shown:
        yield lambda record: None
    elif sys.stderr.isatty():
        yield from _bar(max_sweeps)
    else:
        yield _Log().show


def _bar(max_sweeps: int) -> Iterator[Callable[[Sweep], None]]:
    from tqdm import tqdm

    layout = "{desc} |{bar}| sweep {n} of at most {total}, {elapsed}"
    with tqdm(total=max_sweeps, bar_format=layout, leave=False, miniters=0) as bar:

        def show(record: Sweep) -> None:
            bar.set_description_str(_status(record), refresh=False)
            bar.update(record.sweep - bar.n)

        yield show


def _status(record: Sweep) -> str:
    return f"start {record.start:<2} {record.phase:8}  error {record.rel_error:.6e}"


class _Log:
    """Prints each new phase and sweeps 1, 4, 16, ... of the first start, and a line every while."""

    def __init__(self) -> None:
        self.last: Sweep | None = None

    def show(self, record: Sweep) -> None:
        last = self.last
        power_of_four = record.sweep.bit_count() == 1 and record.sweep.bit_length() % 2 == 1
        if (
            last is None
            or (record.start == 0 and (power_of_four or record.phase != last.phase))
            or record.seconds - last.seconds >= LOG_EVERY_SECONDS
        ):
            self.last = record
            line = f"{record.seconds:8.2f} s  sweep {record.sweep:<5} {_status(record)}"
            print(line, file=sys.stderr, flush=True)
