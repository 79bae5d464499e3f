"""What may end a fit from outside: the clock and the callback."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from parcpd.parallel.group import Group
from parcpd.solve.state import Run, Stop, Sweep


@dataclass
class Watch:
    group: Group
    began: float
    max_seconds: float | None
    callback: Callable[[Sweep], object] | None
    show: Callable[[Sweep], None]
    stop: Stop | None = None

    def clock(self) -> float:
        return time.perf_counter() - self.began

    def after_sweep(self, run: Run) -> bool:
        """Collective: whether any process wants to stop."""
        asked, failure = False, None
        try:
            self.show(run.history[-1])
            asked = bool(self.callback and self.callback(run.history[-1]))
        except Exception as error:
            failure = error
        late = self.max_seconds is not None and self.clock() >= self.max_seconds
        failed, asked, late = self.group.sum([int(failure is not None), asked, late])
        if failed:
            self.group.raise_shared(failure)
        if asked:
            self.stop = Stop("stopped by the callback")
        elif late:
            self.stop = Stop(f"reached max_seconds ({self.max_seconds:g})")
        return self.stop is not None
