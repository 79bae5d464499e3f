"""What may end a fit from outside: the clock, the callback and signals. It also calls for saves."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

from parcpd import signals
from parcpd.parallel.group import Group
from parcpd.solve.state import Run, Stop, Sweep

MEETING_SECONDS = 0.25  # how long processes that run their own starts go without meeting


@dataclass
class Watch:
    group: Group
    began: float
    max_seconds: float = math.inf
    callback: Callable[[Sweep], object] | None = None
    show: Callable[[Sweep], None] = lambda record: None
    save: Callable[[], None] = lambda: None  # collective
    save_every: float = math.inf
    saved_at: float = 0
    stop: Stop | None = None

    def clock(self) -> float:
        return time.perf_counter() - self.began

    def silent(self) -> Watch:
        """For inner work, whose sweeps are not the fit's own."""
        return replace(self, callback=None, show=lambda record: None)

    def would_stop(self) -> bool:
        """Collective: whether the next meeting will end the fit."""
        return replace(self, save_every=math.inf).meet()

    def after_sweep(self, run: Run) -> bool:
        """Collective: report a sweep that all processes made, and tell whether to stop."""
        asked, failure = False, None
        try:
            self.show(run.history[-1])
            asked = bool(self.callback and self.callback(run.history[-1]))
        except Exception as error:
            failure = error
        return self.meet(asked, failure)

    def until_next_meeting(self) -> Callable[[Run], bool]:
        """What a process that runs a start alone asks after each sweep: is it time to meet?"""
        due = min(self.clock() + min(MEETING_SECONDS, self.save_every), self.max_seconds)

        def pause(run: Run) -> bool:
            self.show(run.history[-1])
            return self.clock() >= due

        return pause

    def meet(self, asked: bool = False, failure: Exception | None = None) -> bool:
        """Collective: whether any process has a reason to stop."""
        now = self.clock()
        late = now >= self.max_seconds
        due = now - self.saved_at >= self.save_every
        flags = [failure is not None, asked, late, due, *signals.received()]
        failed, asked, late, due, *caught = self.group.sum_each(flags)
        if failed:
            self.group.raise_shared(failure)
        if any(caught):
            name = next(compress(signals.CAUGHT, caught)).name
            self.stop = Stop(f"interrupted by the signal {name}", interrupted=True)
        elif asked:
            self.stop = Stop("stopped by the callback")
        elif late:
            self.stop = Stop("reached max_seconds")
        elif due:
            self.save()
            self.saved_at = self.clock()
        return self.stop is not None
