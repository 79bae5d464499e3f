"""Phases: a step from state to state, and the rule that ends it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from parcpd.solve.metrics import EUCLIDEAN, Metric
from parcpd.solve.state import State
from parcpd.solve.stopping import Rule
from parcpd.solve.sweep import Problem, assess, largest_change, make_probes, sweep


class Phase(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def rule(self) -> Rule: ...

    def step(self, problem: Problem, state: State, number: int) -> State:
        """The phase's sweep `number`, counted from 1."""


@dataclass(frozen=True)
class Alternating:
    """Plain sweeps, each in the metric that `schedule` gives for its number.

    A probe keeps the metric of the sweep that updated its factor, so partials outlive a sweep.
    """

    name: str
    schedule: Callable[[int], Metric]
    rule: Rule

    def step(self, problem: Problem, state: State, number: int) -> State:
        target, metric = problem.target, self.schedule(number)
        probes = state.probes or make_probes(
            target, state.factors, self.schedule(max(number - 1, 1))
        )
        after = assess(problem, *sweep(problem, state.weights, probes, metric), state.error)
        if metric is EUCLIDEAN:
            return after
        return replace(after, change=largest_change(target, state.factors, after.factors))
