"""How much work `auto` may spend.

Work is counted in floating-point operations from the shape and the rank alone. Neither the clock,
the number of processes nor the kernels' cost model has a say, so none of them decides the model.
"""

from __future__ import annotations

from dataclasses import dataclass

from parcpd.search.policy import POLICY
from parcpd.solve.problem import Problem


@dataclass(frozen=True)
class Budget:
    effort: float
    proportional: float  # work worth some sweeps of the tensor, as if it were complete
    spare: float  # what a small tensor gets besides: a few seconds
    persistence: float = 1  # times the patience, where no core has done most of the converging

    @classmethod
    def of(cls, problem: Problem, effort: float, is_guided: bool = False) -> Budget:
        tensor = problem.term.tensor
        proportional = POLICY.tensor_sweeps * problem.term.plain_work(problem.rank)
        spare = POLICY.small_work * min(1, POLICY.small_entries / tensor.held_entries) ** 3
        times = POLICY.guided_work if is_guided else 1
        persistence = POLICY.guided_work if tensor.storage == "sparse" else times
        return cls(effort, effort * times * proportional, effort * times * spare, persistence)

    def sweeps(self, problem: Problem) -> float:
        """Of this problem, which may be a core's, for all its starts together."""
        return (self.proportional + self.spare) / problem.sweep_work

    def anneal(self, problem: Problem) -> int:
        """The sweeps over which a start's bound is loosened."""
        shortest, longest = POLICY.shortest_anneal, POLICY.longest_anneal
        return round(
            min(max(self.sweeps(problem) / 2, self.effort * shortest), self.effort * longest)
        )

    def screen(self, problem: Problem) -> float:
        """The sweeps after which a start is compared with the others, finished or not."""
        left = self.sweeps(problem) - self.anneal(problem)
        # Sooner, a start from AMDM would win only because no bound has yet held it back.
        shortest, longest = 3 * POLICY.patience, POLICY.longest_screen
        return min(max(left, self.effort * shortest), self.effort * longest)

    def patience(self, problem: Problem) -> float:
        """The sweeps after which a phase must be gaining well to go on."""
        return self.effort * self.persistence * POLICY.patience + self.spare / problem.sweep_work
