"""Several starts: run them, spread over the processes where they can be, and choose the best."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from parcpd.kernels.khatri_rao import hadamard
from parcpd.partition import Shape
from parcpd.solve.driver import drive
from parcpd.solve.methods import Method
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import HANDED_OVER
from parcpd.solve.sweep import Problem
from parcpd.solve.watch import Watch

SAME_ERROR, TIED_ERROR, EXACT_ERROR = 1e-3, 1e-7, 1e-12
SAME_COMPONENT = 0.9  # the product of the columns' cosines


@dataclass(frozen=True)
class Recipe:
    start: Callable[[int], State]
    method: Callable[[int], Method]
    enough: Callable[[Sequence[Run]], bool]  # asked of the first n runs, for n = 1, 2, ...
    most: int


@dataclass
class Progress:
    """Where a search stands: all that a checkpoint holds."""

    runs: dict[int, Run] = field(default_factory=dict)
    winner: int | None = None
    tally: tuple[int, int] = (1, 1)  # starts compared, and how many of them found the winner
    # Until the search of a core has ended, it is the work to keep, and `runs` is provisional.
    core: Progress | None = None
    core_sides: Shape = ()
    core_guesses: int = 0  # how often the gaps were refilled to make that core


@dataclass
class Search:
    """If every process holds the whole target, each runs its own starts; otherwise all run each.

    Either way the starts that count, and so the result, depend only on their indices.
    """

    problem: Problem
    recipe: Recipe
    watch: Watch
    max_sweeps: int
    progress: Progress

    def best_run(self) -> Run:
        progress, winner = self.progress, self.progress.winner
        if winner is None:
            runs = self._screen()
            winner = self.watch.group.broadcast(_best(runs))
            if len(runs) > 1:
                progress.tally = len(runs), _agreeing(self.problem, runs, runs[winner])
            if all(run.stop for run in runs) and not self.watch.stop:
                progress.winner, progress.runs = winner, {winner: runs[winner]}
        self._advance([winner])
        run, method = progress.runs[winner], self.recipe.method(winner)
        if run.stop == HANDED_OVER and progress.winner is not None:
            run.stop, run.phase = None, len(method.phases)  # on to `finish`, keeping the momentum
            self._advance([winner])
        return progress.runs[winner]

    @property
    def _spread(self) -> bool:
        return self.problem.target.layout.group.size < self.watch.group.size

    def _screen(self) -> list[Run]:
        runs, counted = self.progress.runs, list[Run]()
        width = self.watch.group.size if self._spread else 1
        for first in range(0, self.recipe.most, width):
            wave = list(range(first, min(first + width, self.recipe.most)))
            for index in wave:
                if index not in runs:
                    runs[index] = Run.at(self.recipe.start(index), index)
            self._advance(wave)
            for index in wave:
                counted.append(runs[index])
                if not self.watch.stop and self.recipe.enough(counted):
                    return counted
            if self.watch.stop:
                break
        return counted

    def _advance(self, wave: list[int]) -> None:
        """Run these starts to their ends, unless the watch stops them."""
        runs, watch, group = self.progress.runs, self.watch, self.watch.group

        def is_open(index: int) -> bool:
            return runs[index].stop is None and len(runs[index].history) < self.max_sweeps

        def step(index: int, pause: Callable[[Run], bool]) -> None:
            method = self.recipe.method(index)
            drive(self.problem, method, runs[index], self.max_sweeps, watch.clock, pause)

        while not watch.stop and any(map(is_open, wave)):
            if not self._spread:
                step(wave[0], watch.after_sweep)
                continue
            mine = [index for index in wave[group.index : group.index + 1] if is_open(index)]
            for index in mine:
                step(index, watch.until_next_meeting())
            for theirs in group.all_gather({index: runs[index].portable() for index in mine}):
                runs.update({index: run for index, run in theirs.items() if index not in mine})
            watch.meet()


def same_error(a: float, b: float, tolerance: float = SAME_ERROR) -> bool:
    return abs(a - b) <= tolerance * min(a, b) + EXACT_ERROR


def _best(runs: Sequence[Run]) -> int:
    """The least loss. Among equals, the first whose components cancel about the least."""
    least = min(run.best.loss for run in runs)
    tied = [
        run
        for run in runs
        if run.best.loss == least or same_error(run.best.loss, least, TIED_ERROR)
    ]
    smallest = min(run.best.size for run in tied)
    return next(run.start for run in tied if run.best.size <= 1.05 * smallest)


def _agreeing(problem: Problem, runs: Sequence[Run], winner: Run) -> int:
    """How many runs have the winner's error, and a match for each of its components."""
    layout, best, count = problem.target.layout, winner.best, 0
    for run in runs:
        pairs = enumerate(zip(best.factors, run.best.factors, strict=True))
        cosines = np.abs(hadamard([layout.inner(mode, a, b) for mode, (a, b) in pairs]))
        matched = cosines.max(axis=1).min() >= SAME_COMPONENT
        count += run is winner or bool(matched and same_error(run.best.loss, best.loss))
    return layout.group.broadcast(count)
