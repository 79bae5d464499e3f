"""Where a fit stands, as plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from parcpd.model import Array
from parcpd.tensor.target import Probe


@dataclass(frozen=True)
class State:
    """An iterate. The weights are relative to the tensor's norm; the factors have unit columns."""

    weights: Array
    factors: tuple[Array, ...]  # this process's rows
    error: float = math.inf
    uncertainty: float = math.inf  # a bound on the rounding in `error`
    change: float | None = None
    discarded: bool = False  # the step that led here was tried and undone
    # What a phase keeps between its steps: numbers, and arrays whose last two axes are `stacked`.
    memory: dict[str, Any] = field(default_factory=dict)
    probes: tuple[Probe, ...] = ()  # derived from the factors; kept so that partials stay valid


@dataclass(frozen=True)
class Sweep:
    """One line of a fit's history."""

    sweep: int  # counted from 1
    phase: str
    rel_error: float
    change: float | None  # the farthest that a unit column moved, where the phase measures it
    seconds: float  # since the fit began
    discarded: bool = False  # a trial that did not help; the error is that of the model kept


@dataclass(frozen=True)
class Stop:
    reason: str
    converged: bool = False


@dataclass
class Run:
    """One start's progress through the phases of a method."""

    state: State
    best: State
    history: list[Sweep] = field(default_factory=list)
    phase: int = 0
    phase_began: int = 0
    stop: Stop | None = None
