"""Phases: a step from state to state, the rule that ends it, and what follows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from parcpd.kernels.tall import extrapolated
from parcpd.solve.metrics import EUCLIDEAN, Metric
from parcpd.solve.problem import Problem
from parcpd.solve.state import State
from parcpd.solve.stopping import Rule
from parcpd.solve.sweep import assess, assessed, largest_change, make_probes, sweep

LEAST_DAMPING, ROUNDING = 0.5, 1e-13

Step = Callable[[Problem, State, int], State]  # the phase's sweep of that number, counted from 1


@dataclass(frozen=True)
class Phase:
    name: str
    step: Step
    rule: Rule
    then: str | None = None  # the phase that takes over when the rule hands over
    descends: bool = True  # but for rounding, no step raises the loss
    penalised: bool = True  # otherwise its steps heed the constraints alone
    rough: bool = False  # float32 is precise enough for it
    length: Callable[[Problem], int] | None = None  # its sweeps, where they are planned


@dataclass(frozen=True)
class Alternating:
    """Plain sweeps, each in the metric that `schedule` gives for its number.

    A probe keeps the metric of the sweep that updated its factor, so partials outlive a sweep.
    """

    schedule: Callable[[int], Metric]
    measures_change: bool = False  # even in least squares

    def __call__(self, problem: Problem, state: State, number: int) -> State:
        term, metric = problem.term, self.schedule(number)
        term.begin(state.weights, state.factors, across_sweeps=True)
        previous = max(number - 1, 1)
        probes = state.probes or make_probes(term, state.factors, self.schedule(previous))
        after = assess(problem, *sweep(problem, state.weights, probes, metric), state.error)
        if metric is EUCLIDEAN and not self.measures_change:
            return after
        return replace(after, change=largest_change(term.layout, state.factors, after.factors))


@dataclass(frozen=True)
class Momentum:
    """ALS from as far beyond the last sweep's end as that sweep came; undone if it does harm.

    `bound_at` gives the bound for each sweep, where it is not the problem's own. If even a plain
    Newton step does harm, the next ones are damped.
    """

    bound_at: Callable[[Problem, int], float] = lambda problem, number: problem.bound
    reach: float = 1  # how far beyond, in lengths of the last step

    def __call__(self, problem: Problem, state: State, number: int) -> State:
        term, weights, factors = problem.term, state.weights, list(state.factors)
        loss = term.observed.loss
        if not loss.majorised and state.loss == math.inf:
            state = assessed(problem, state)
        if state.memory:
            previous = state.memory["factors"]
            weights = np.maximum(
                weights + self.reach * (weights - state.memory["weights"]), weights / 2
            )
            for mode in problem.modes[problem.forgotten_mode is not None :]:
                factors[mode] = extrapolated(factors[mode], previous[mode], self.reach)
                if loss.positive:
                    factors[mode] = np.maximum(factors[mode], state.factors[mode] / 2)
        term.begin(weights, factors, across_sweeps=number == 1)
        probes = make_probes(term, factors, EUCLIDEAN, state.probes)
        bound = self.bound_at(problem, number)
        shift = problem.shift(state.loss, bound)
        swept = sweep(problem, weights, probes, EUCLIDEAN, shift, state.damping)
        after = assess(problem, *swept, state.error)
        new, old = (problem.bounded(each.loss, each.size, bound) for each in (after, state))
        if state.memory and not new <= old:
            return replace(state, discarded=True, memory={})
        if not loss.majorised and not new <= old * (1 + ROUNDING):
            return replace(state, discarded=True, damping=max(4 * state.damping, LEAST_DAMPING))
        if state.damping > LEAST_DAMPING / 4:
            after = replace(after, damping=state.damping / 2)
        if number == 1 or not self.reach:  # the way here says nothing of the way on
            return after
        pairs = enumerate(zip(state.factors, after.factors, strict=True))
        kept = tuple(new if mode == problem.forgotten_mode else old for mode, (old, new) in pairs)
        return replace(after, memory={"factors": kept, "weights": state.weights})


als_sweep = Alternating(lambda number: EUCLIDEAN)
