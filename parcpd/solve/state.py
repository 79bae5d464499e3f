"""Where a fit stands, as plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from parcpd.model import Array
from parcpd.tensor.target import Probe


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
    # What a phase keeps between its steps: numbers, and arrays whose last two axes are `stacked`.
    memory: dict[str, Any] = field(default_factory=dict)
    probes: tuple[Probe, ...] = ()  # derived from the factors; kept so that partials stay valid

    @property
    def size(self) -> float:
        """The weights' norm. Far above 1, it means that components cancel."""
        return math.hypot(*self.weights.tolist())


@dataclass(frozen=True)
class Sweep:
    """One line of a fit's history."""

    sweep: int  # counted from 1 in each start
    start: int
    phase: str
    rel_error: float
    loss: float  # the relative error, with any ridge penalty added under the square root
    size: float  # the norm of the weights over that of the tensor
    change: float | None  # the farthest that a unit column moved, where the phase measures it
    discarded: bool  # a trial that did not help; the error is that of the model kept
    seconds: float  # since the fit began


@dataclass(frozen=True)
class Stop:
    reason: str
    converged: bool = False
    interrupted: bool = False  # by a signal


@dataclass
class Run:
    """One start's progress through the phases of a method."""

    start: int
    state: State
    best: State
    history: list[Sweep] = field(default_factory=list)
    phase: int = 0
    phase_began: int = 0
    stop: Stop | None = None

    @classmethod
    def at(cls, state: State, start: int = 0) -> Run:
        return cls(start, state, state)

    @property
    def began_on_core(self) -> bool:
        return bool(self.history) and self.history[0].phase == "core"

    def record(self, phase: str, seconds: float) -> None:
        state = self.state
        count = len(self.history) + 1
        figures = state.error, state.loss, state.size, state.change, state.discarded
        self.history.append(Sweep(count, self.start, phase, *figures, seconds))

    def portable(self) -> Run:
        """Without what can be derived again."""
        best = replace(self.best, probes=(), memory={})
        return replace(self, state=replace(self.state, probes=()), best=best)
