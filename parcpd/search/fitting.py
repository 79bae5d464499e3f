"""Running a search's stages to the end, with a save at each pause."""

from __future__ import annotations

from collections.abc import Sequence

from parcpd.search.candidates import Candidates, Stage
from parcpd.search.checkpoint import Slot
from parcpd.search.monitor import Monitor
from parcpd.solve.problem import Problem


def search(
    stages: Sequence[Stage], problem: Problem, monitor: Monitor, slot: Slot | None = None
) -> Candidates:
    """Collective. With a `slot`, it begins from what that holds, and leaves its own end there."""
    candidates = slot.restore(problem, monitor) if slot else Candidates()
    while True:
        for stage in stages:
            candidates = stage.run(problem, candidates, monitor)
        if slot:
            slot.keep(candidates, problem, monitor)
        if monitor.stop or not monitor.save_is_due:
            return candidates
        monitor.save_is_due = False
