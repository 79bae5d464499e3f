"""What a fit minimises, and how far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from parcpd.base.types import Array
from parcpd.solve.penalties import FREE, Penalty
from parcpd.solve.state import State
from parcpd.terms.covariance import Covariance
from parcpd.terms.least_squares import LeastSquares


@dataclass(frozen=True)
class Problem:
    term: LeastSquares
    rank: int
    penalties: tuple[Penalty, ...]  # one for each mode
    tol: float
    max_sweeps: int  # for each start
    floor: float = 0  # where the term is a core's: the error that compression has already made
    covariance: Covariance | None = None  # where the distance is not the Euclidean one
    bound: float = 0  # see `bounded`
    is_surrogate: bool = False  # its errors only guide a search, and no history shows them

    @classmethod
    def unconstrained(cls, term: LeastSquares, rank: int, tol: float, max_sweeps: int) -> Problem:
        return cls(term, rank, (FREE,) * term.tensor.ndim, tol, max_sweeps)

    def objective(self, state: State) -> float:
        """The number by which models are compared. With a covariance, it takes a pass."""
        if self.covariance is None:
            return self.bounded(state.loss, state.size)
        return self.covariance.distance(state.weights, state.factors)

    def loss(self, error: float, weights: Array, factors: Sequence[Array] = ()) -> float:
        """The term and the penalties together, on the scale of the model's relative `error`.

        It is collective, and needs the `factors`, unless the problem `is_plain`.
        """
        penalty = sum(p.value(weights) for p in self.penalties) if self.is_penalised else 0
        for mode in self.costly_modes:
            penalty += float(self.column_costs(mode, factors[mode]) @ weights**2)
        return math.hypot(self.term.misfit(error, weights, factors), self.floor, math.sqrt(penalty))

    def column_costs(self, mode: int, rows: Array) -> Array:
        """Collective, and the same on every process."""
        layout = self.term.layout
        costs = self.penalties[mode].column_costs(layout.all_rows(mode, rows))
        return layout.group.broadcast_array(costs)

    def bounded(self, loss: float, size: float, bound: float | None = None) -> float:
        """The loss e under a bound c on the size s of the weights: exp((log e^2 + c s^2) / 2).

        It has no unit, and leaves an exact fit alone. Only the observed share of s^2 counts.
        """
        bound = self.bound if bound is None else bound
        if not bound:
            return loss
        return loss * math.exp(min(bound * self.observed_share * size * size / 2, 500))

    def shift(self, loss: float, bound: float) -> float:
        """What that bound adds to the diagonal of each system, whose columns have unit length.

        As log is concave, log e'^2 <= log e^2 + e'^2 / e^2 - 1. So a sweep that lowers
        e'^2 + c e^2 s'^2 lowers the bounded objective too.
        """
        return bound * self.observed_share * min(loss, 1) ** 2

    @cached_property
    def observed_share(self) -> float:
        return self.term.missing.observed_share if self.term.missing else 1

    @cached_property
    def sweep_work(self) -> float:
        """Only a core is sure to be on one process, so only its budget counts on `plain_sweep`."""
        is_plain_core = self.is_surrogate and self.is_free
        return (self.term.core_work if is_plain_core else self.term.sweep_work)(self.rank)

    @cached_property
    def rough(self) -> Problem:
        """In float32 where that is faster, for sweeps that only search."""
        gains = self.term.gains_from_float32(self.rank)
        return replace(self, term=self.term.in_float32) if gains else self

    @cached_property
    def is_free(self) -> bool:
        return all(penalty is FREE for penalty in self.penalties)

    @cached_property
    def is_restricted(self) -> bool:
        return self.is_constrained or self.is_penalised

    @cached_property
    def modes(self) -> list[int]:
        """Those that a sweep updates, in its order."""
        count = len(self.penalties)
        order = ((self.term.first_mode + step) % count for step in range(count))
        return [mode for mode in order if not self.penalties[mode].fixed]

    @cached_property
    def forgotten_mode(self) -> int | None:
        """The one whose factor a sweep replaces without having read it, if any."""
        first, term = self.modes[0], self.term
        is_plain = self.penalties[first] is FREE and term.observed.is_plain and not term.missing
        return first if is_plain else None

    @cached_property
    def is_penalised(self) -> bool:
        return any(penalty.constraint is not penalty for penalty in self.penalties)

    @cached_property
    def is_constrained(self) -> bool:
        return any(penalty.constraint is not FREE for penalty in self.penalties)

    @cached_property
    def costly_modes(self) -> list[int]:
        """Those whose columns may cost something for their shape."""
        pairs = enumerate(self.penalties)
        return [k for k, p in pairs if p.couples_rows and p.constraint is not p]

    @cached_property
    def is_plain(self) -> bool:
        """Unweighted least squares, in which each row of a factor is solved for alone."""
        return self.term.observed.is_plain and not any(p.couples_rows for p in self.penalties)

    @cached_property
    def unpenalised(self) -> Problem:
        """With the constraints alone."""
        return replace(self, penalties=tuple(penalty.constraint for penalty in self.penalties))

    @cached_property
    def relaxed(self) -> Problem:
        """With only the constraints that each row meets alone."""
        return replace(self, penalties=tuple(penalty.relaxed for penalty in self.penalties))

    @cached_property
    def is_free_matrix(self) -> bool:
        """Then any invertible mixture of the components fits as well as they do."""
        is_matrix = sum(length > 1 for length in self.term.layout.shape) < 3
        return is_matrix and not self.is_constrained and not self.costly_modes
