"""A fit's checked options, in the form that strategies take."""

from __future__ import annotations

from dataclasses import dataclass

from parcpd.model import CPModel
from parcpd.solve.methods import Method
from parcpd.solve.starts import in_proportion, starting_state
from parcpd.solve.state import Run, State
from parcpd.solve.sweep import Problem
from parcpd.solve.watch import Watch
from parcpd.strategies.search import Progress, Recipe, Search


@dataclass(frozen=True)
class Job:
    problem: Problem
    rank: int
    init: str | CPModel
    seed: int
    n_starts: int | None
    max_sweeps: int
    watch: Watch
    progress: Progress
    noise: float = 0  # a loss below which a model can only be fitting noise

    def start(self, index: int) -> State:
        state = starting_state(self.problem, self.rank, self.init, self.seed, index)
        given = isinstance(self.init, CPModel) and self.max_sweeps > 0
        return in_proportion(self.problem, state) if given else state

    def search(self, recipe: Recipe) -> Run:
        return Search(self.problem, recipe, self.watch, self.max_sweeps, self.progress).best_run()

    def run(self, method: Method) -> Run:
        """The best of `n_starts` runs of one method."""
        return self.search(
            Recipe(self.start, lambda _: method, lambda _: False, self.n_starts or 1)
        )
