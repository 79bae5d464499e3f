"""The one driver: it steps a run through a method's phases and keeps its history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from parcpd.solve.methods import Method
from parcpd.solve.state import Run, State, Stop, Sweep
from parcpd.solve.stopping import MEMORY
from parcpd.solve.sweep import Problem

REPORTED_PRECISION = 1e-10


def drive(
    problem: Problem,
    method: Method,
    run: Run,
    max_sweeps: int,
    clock: Callable[[], float] = lambda: 0.0,
    pause: Callable[[Run], bool] = lambda run: False,
) -> None:
    """Advance `run` until it stops, or until `pause`, asked after each sweep, says so."""
    while run.stop is None and len(run.history) < max_sweeps:
        phase, number = method.phases[run.phase], len(run.history) - run.phase_began + 1
        run.state = state = phase.step(problem, run.state, number)
        if state.error <= run.best.error:
            run.best = state
        count = len(run.history) + 1
        run.history.append(
            Sweep(count, phase.name, state.error, state.change, clock(), state.discarded)
        )
        if stop := phase.rule(problem, run.history[-min(number, MEMORY) :]):
            _end_phase(run, method, stop)
        if pause(run):
            return


def outcome(problem: Problem, method: Method, run: Run) -> State:
    """The state that a run returns, with its true error."""
    state = run.best if method.keeps_best else run.state
    if state.uncertainty < REPORTED_PRECISION * state.error:
        return state
    return replace(state, error=problem.target.error(state.weights, state.factors), uncertainty=0)


def _end_phase(run: Run, method: Method, stop: Stop) -> None:
    if run.phase + 1 == len(method.phases):
        run.stop = stop
    else:
        run.phase, run.phase_began = run.phase + 1, len(run.history)
        run.state = replace(run.state, memory={}, probes=())
