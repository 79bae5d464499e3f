"""What may pause a search from outside: the clock, the callback, signals and checkpoints."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

from parcpd.base import signals
from parcpd.base.progress import SILENT, Progress
from parcpd.parallel.group import Group
from parcpd.solve.state import Stop, Sweep

AGREEMENT_SECONDS = 0.25  # how long processes that run their own starts go without agreeing


@dataclass
class Monitor:
    group: Group
    began: float
    max_seconds: float = math.inf
    callback: Callable[[Sweep], object] | None = None
    progress: Progress = SILENT
    next_save: float = math.inf  # by `clock`
    stop: Stop | None = None  # why the search must end
    save_is_due: bool = False
    place: str = ""  # where the sweeps are made, if not on the tensor
    phase_length: Callable[[str], int | None] = lambda phase: None  # in sweeps, where it is known
    shown_task: tuple[str, int] = ("", 0)  # and the sweep after which it began

    @property
    def paused(self) -> bool:
        """Then a stage makes no more sweeps, and returns what it has."""
        return self.save_is_due or self.stop is not None

    def clock(self) -> float:
        return time.perf_counter() - self.began

    @contextmanager
    def on_core(self) -> Iterator[None]:
        """Sweeps of a core are shown as such, and are not the callback's."""
        callback, self.callback, self.place = self.callback, None, "core, "
        try:
            yield
        finally:
            self.callback, self.place = callback, ""

    def after_sweep(self, record: Sweep) -> bool:
        """Collective: report a sweep that all processes made, and tell whether to pause."""
        asked, failure = False, None
        self._show(record)
        try:
            asked = bool(self.callback and self.callback(record))
        except (Exception, SystemExit) as error:
            failure = error
        return self.agree(asked, failure)

    def until_next_agreement(self) -> Callable[[Sweep], bool]:
        """What a process that runs a start alone asks after each sweep: is it time to `agree`?"""
        due = min(self.clock() + AGREEMENT_SECONDS, self.next_save, self.max_seconds)

        def pause(record: Sweep) -> bool:
            self._show(record)
            return record.seconds >= due

        return pause

    def agree(self, asked: bool = False, failure: BaseException | None = None) -> bool:
        """Collective: whether any process has a reason to pause."""
        now = self.clock()
        own = [failure is not None, asked, now >= self.max_seconds, now >= self.next_save]
        failed, asked, late, due, *caught = self.group.sum_each([*own, *signals.received()])
        if failed:
            self.group.raise_shared(failure)
        if any(caught):
            name = next(compress(signals.CAUGHT, caught)).name
            self.stop = Stop(f"interrupted by the signal {name}", interrupted=True)
        elif asked:
            self.stop = Stop("stopped by the callback")
        elif late:
            self.stop = Stop("reached max_seconds")
        self.save_is_due = bool(due)
        return self.paused

    def _show(self, record: Sweep) -> None:
        if self.progress is not SILENT:
            task = f"{self.place}start {record.start}, {record.phase}"
            detail = f"sweep {record.sweep}, error {record.loss:.6g}"
            if task != self.shown_task[0]:
                self.shown_task = task, record.sweep - 1
            done = record.sweep - self.shown_task[1]
            self.progress.advance(task, done, self.phase_length(record.phase), detail)
