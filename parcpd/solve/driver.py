"""The one driver: it steps a run through a method's phases and keeps its history."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from parcpd.solve.methods import Method
from parcpd.solve.phases import Phase
from parcpd.solve.problem import Problem
from parcpd.solve.state import Run, State, Sweep
from parcpd.solve.stopping import HANDED_OVER
from parcpd.solve.sweep import assessed

REPORTED_PRECISION = 1e-10


def drive(
    problem: Problem,
    method: Method,
    run: Run,
    clock: Callable[[], float] = lambda: 0.0,
    pause: Callable[[Sweep], bool] = lambda record: False,
) -> Run:
    """`run` when it has ended, or when `pause`, asked after each sweep, says so."""
    problem = problem if run.bound == problem.bound else replace(problem, bound=run.bound)
    start, state, best, history = run.start, run.state, run.best, list(run.history)
    phase, began, stop, paused = method.phase(run.phase), run.phase_began, run.stop, False
    in_phase = history[began:]
    while stop is None and len(history) < problem.max_sweeps and not paused:
        inherited = bool(in_phase) and in_phase[0].phase != phase.name
        state = _step(problem, phase, state, len(in_phase) + 1 - inherited)
        if not method.keeps_best or problem.objective(state) <= problem.objective(best):
            best = state
        history.append(state.record(len(history) + 1, start, phase.name, clock()))
        in_phase.append(history[-1])
        stop = phase.rule(problem, in_phase)
        if stop == HANDED_OVER and phase.then:
            phase, began, stop, state = method.phase(phase.then), len(history), None, state.bare()
            in_phase = []
        paused = pause(history[-1])
    return Run(start, phase.name, state, best, tuple(history), began, stop, run.bound)


def outcome(problem: Problem, run: Run) -> State:
    """The state that a run returns, with its true error."""
    state = run.best
    if state.uncertainty < REPORTED_PRECISION * state.error:
        return state
    return assessed(problem, state)


def _step(problem: Problem, phase: Phase, state: State, number: int) -> State:
    if problem.is_penalised and not phase.penalised:
        free = problem.unpenalised
        return _with_loss(problem, _step(free, phase, _with_loss(free, state), number))
    if phase.rough:
        return phase.step(problem.rough, state, number)
    after = phase.step(problem, state, number)
    # Only rounding lets such a step raise the objective, and float32's can be done without.
    rose = phase.descends and problem.objective(after) > problem.objective(state)
    return phase.step(problem, state, number) if rose and problem.term.use_float64() else after


def _with_loss(problem: Problem, state: State) -> State:
    if state.error == math.inf:  # a start
        return state
    return replace(state, loss=problem.loss(state.error, state.weights, state.factors))
