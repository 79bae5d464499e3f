"""Phases: a step from state to state, and the rule that ends it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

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
        target.begin(state.weights, state.factors, across_sweeps=True)
        previous = max(number - 1, 1)
        probes = state.probes or make_probes(target, state.factors, self.schedule(previous))
        after = assess(problem, *sweep(problem, state.weights, probes, metric), state.error)
        if metric is EUCLIDEAN:
            return after
        return replace(after, change=largest_change(target, state.factors, after.factors))


@dataclass(frozen=True)
class Momentum:
    """ALS from as far beyond the last sweep's end as that sweep came; undone if it does harm."""

    name: str
    rule: Rule

    def step(self, problem: Problem, state: State, number: int) -> State:
        target, weights, factors = problem.target, state.weights, list(state.factors)
        if state.memory:
            previous = target.layout.unstacked(state.memory["factors"])
            weights = np.maximum(2 * weights - state.memory["weights"], weights / 2)
            for mode in problem.modes:
                factors[mode] = 2 * factors[mode] - previous[mode]
        target.begin(weights, factors, across_sweeps=number == 1)
        probes = (not state.memory and state.probes) or make_probes(target, factors, EUCLIDEAN)
        after = assess(problem, *sweep(problem, weights, probes, EUCLIDEAN), state.error)
        if state.memory and not after.loss <= state.loss:
            return replace(state, discarded=True, memory={})
        if number == 1:  # the way here says nothing of the way on
            return after
        memory = {"factors": np.concatenate(state.factors), "weights": state.weights}
        return replace(after, memory=memory)
