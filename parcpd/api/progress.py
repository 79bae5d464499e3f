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
            bar.set_description_str(f"{record.phase}  error {record.rel_error:.6e}", refresh=False)
            bar.update(record.sweep - bar.n)

        yield show


class _Log:
    """Prints sweeps 1, 2, 4, 8, ..., each new phase, and a line at least every few seconds."""

    def __init__(self) -> None:
        self.last: Sweep | None = None

    def show(self, record: Sweep) -> None:
        last = self.last
        if (
            last is None
            or record.sweep.bit_count() == 1
            or record.phase != last.phase
            or record.seconds - last.seconds >= LOG_EVERY_SECONDS
        ):
            self.last = record
            line = f"sweep {record.sweep:5}  {record.phase:8}  error {record.rel_error:.6e}"
            print(f"{line}  {record.seconds:8.2f} s", file=sys.stderr, flush=True)
