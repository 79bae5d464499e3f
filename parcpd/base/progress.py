"""Progress on standard error: one line that is redrawn on a terminal, and plain lines in a log."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from parcpd.base.console import say

REDRAW_SECONDS = 0.1
# A log gets its lines ever further apart, from the first of these gaps to the second.
FIRST_GAP_SECONDS, LAST_GAP_SECONDS = 0.5, 30


class Progress:
    """What the work is doing now. This one shows nothing."""

    def begin(self, task: str) -> None:
        """A task whose end cannot be foreseen begins."""

    def advance(self, task: str, done: float, total: float | None, detail: str = "") -> None:
        """`done` of a task's `total` steps are done. With no total, no time left is given."""

    def note(self, text: str) -> None:
        """Write a line that stays."""

    def clear(self) -> None:
        """Make way for other output."""

    @contextmanager
    def within(self, part: str) -> Iterator[None]:
        """The tasks meanwhile belong to this part of the work."""
        yield


class _Shown(Progress):
    def __init__(self) -> None:
        self.began = self.next_line = time.perf_counter()
        self.part = ""
        self.task: str | None = None
        self.task_began, self.first_done, self.done = self.began, 0.0, 0.0

    def begin(self, task: str) -> None:
        self.task = None
        self._write(self.part + task, time.perf_counter())

    def advance(self, task: str, done: float, total: float | None, detail: str = "") -> None:
        now = time.perf_counter()
        if task != self.task or done < self.done:
            self.task, self.task_began, self.first_done = task, now, done
        self.done = done
        if now < self.next_line:
            return
        if total is not None and self.first_done < done < total:
            left = (total - done) * (now - self.task_began) / (done - self.first_done)
            detail += f", about {_duration(left)} left in this step"
        self._write(f"{self.part}{task}: {detail}", now)

    def note(self, text: str) -> None:
        self._write(text, time.perf_counter())

    @contextmanager
    def within(self, part: str) -> Iterator[None]:
        outer, self.part = self.part, f"{self.part}{part}: "
        try:
            yield
        finally:
            self.part = outer

    def _write(self, text: str, now: float) -> None:
        elapsed = now - self.began
        self.next_line = now + min(max(elapsed / 2, FIRST_GAP_SECONDS), LAST_GAP_SECONDS)
        say(f"{elapsed:8.2f} s  {text}")


class _Redrawn(_Shown):
    is_drawn = False

    def note(self, text: str) -> None:
        self.clear()
        say(text)

    def clear(self) -> None:
        if self.is_drawn:
            self._draw("")

    def _write(self, text: str, now: float) -> None:
        self.next_line = now + REDRAW_SECONDS
        self._draw(f"{_duration(now - self.began)}  {text}")

    def _draw(self, line: str) -> None:
        self.is_drawn = bool(line)
        with suppress(OSError):
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line:{width}.{width}}\r", end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    for unit, length in ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


SILENT = Progress()
_current: ContextVar[Progress] = ContextVar("progress", default=SILENT)


def current_progress() -> Progress:
    """That of the enclosing `progress_display`, for work such as reading that has no monitor."""
    return _current.get()


def show_share(task: str, done: float, total: float) -> None:
    """The end is not shown, so a task of one step, such as reading an axis, shows nothing."""
    if done < total:
        current_progress().advance(task, done, total, f"{100 * done // total:.0f}%")


def in_steps[T](task: str, steps: Iterable[T], total: int) -> Iterator[T]:
    """`steps`, showing the share that is done after each."""
    for done, step in enumerate(steps, 1):
        yield step
        show_share(task, done, total)


@contextmanager
def progress_display(shown: bool) -> Iterator[Progress]:
    """Inside another that is shown, this goes on with its line and its clock."""
    display = current_progress() if shown else SILENT
    if shown and display is SILENT:
        display = _Redrawn() if sys.stderr is not None and sys.stderr.isatty() else _Shown()
    token = _current.set(display)
    try:
        yield display
    finally:
        _current.reset(token)
        display.clear()
