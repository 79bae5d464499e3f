"""Where a fit stands, as plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from parcpd.base.types import Array
from parcpd.terms.least_squares import Probe


@dataclass(frozen=True)
class State:
    """An iterate. The weights are relative to the tensor's norm; the factors have unit columns."""

    weights: Array
    factors: tuple[Array, ...]  # this process's rows
    error: float = math.inf
    loss: float = math.inf
    uncertainty: float = math.inf  # a bound on the rounding in `error`
    change: float | None = None
    discarded: bool = False  # the step that led here was tried and undone
    damping: float = 0  # of the next step, where undamped ones have raised the loss
    # What a phase keeps between its steps: numbers, factors, and arrays of `stacked` factors.
    memory: dict[str, Any] = field(default_factory=dict)
    probes: tuple[Probe, ...] = ()  # derived from the factors; kept so that partials stay valid

    @property
    def size(self) -> float:
        """The weights' norm. Far above 1, it means that components cancel."""
        return math.hypot(*self.weights.tolist())

    def bare(self) -> State:
        """Without what belongs to one phase."""
        return replace(self, memory={}, probes=())

    def record(self, sweep: int, start: int, phase: str, seconds: float) -> Sweep:
        figures = self.error, self.loss, self.size, self.change, self.discarded
        return Sweep(sweep, start, phase, *figures, seconds)


@dataclass(frozen=True)
class Sweep:
    """One line of a fit's history, which a `callback` also receives.

    Examples
    --------
    >>> result = parcpd.cp(np.eye(3), 1, method="als", max_sweeps=1)
    >>> result.history[0].sweep, result.history[0].phase
    (1, 'als')
    """

    sweep: int  # counted from 1 in each start
    start: int
    phase: str
    rel_error: float
    loss: float  # what is minimised, with its penalties, on the scale of the relative error
    size: float  # the norm of the weights over that of the tensor
    change: float | None  # the farthest that a unit column moved, where the phase measures it
    discarded: bool  # a trial that did not help; the error is that of the model kept
    seconds: float  # since the fit began


@dataclass(frozen=True)
class Stop:
    reason: str
    converged: bool = False
    interrupted: bool = False  # by a signal


@dataclass(frozen=True)
class Run:
    """One start's progress through the phases of a method."""

    start: int
    phase: str  # that of its next sweep
    state: State
    best: State
    history: tuple[Sweep, ...] = ()
    phase_began: int = 0  # the number of sweeps before those by which that phase is judged
    stop: Stop | None = None
    bound: float = 0  # that of its problem

    @classmethod
    def at(cls, state: State, phase: str, start: int = 0, bound: float = 0) -> Run:
        return cls(start, phase, state, state, bound=bound)

    def is_open(self, max_sweeps: int) -> bool:
        return self.stop is None and len(self.history) < max_sweeps

    def portable(self) -> Run:
        """Without what can be derived again."""
        return replace(self, state=replace(self.state, probes=()), best=self.best.bare())
