"""The one driver: it steps a run through a method's phases and keeps its history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from parcpd.solve.methods import Method
from parcpd.solve.phases import Phase
from parcpd.solve.state import Run, State, Stop
from parcpd.solve.stopping import HANDED_OVER, MEMORY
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
        phase = method.phase(run.phase)
        number = len(run.history) - run.phase_began + 1
        run.state = _step(problem, phase, run.state, number)
        if run.state.loss <= run.best.loss or not method.keeps_best:
            run.best = run.state
        run.record(phase.name, clock())
        if stop := phase.rule(problem, run.history[-min(number, MEMORY) :]):
            _end_phase(run, method, stop)
        if pause(run):
            return


def outcome(problem: Problem, run: Run) -> State:
    """The state that a run returns, with its true error."""
    state = run.best
    if state.uncertainty < REPORTED_PRECISION * state.error:
        return state
    return replace(state, error=problem.target.error(state.weights, state.factors), uncertainty=0)


def _step(problem: Problem, phase: Phase, state: State, number: int) -> State:
    after = phase.step(problem, state, number)
    # Only rounding lets a least-squares sweep raise the loss, and float32's can be done without.
    if after.change is None and after.loss > state.loss and problem.target.sharpen():
        return phase.step(problem, state, number)
    return after


def _end_phase(run: Run, method: Method, stop: Stop) -> None:
    if stop != HANDED_OVER or run.phase + 1 >= len(method.phases):
        run.stop = stop
    else:
        run.phase, run.phase_began = run.phase + 1, len(run.history)
        run.state = replace(run.state, memory={}, probes=())
