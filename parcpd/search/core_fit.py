"""A core's own problem, and what its solution says about the core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.types import Array
from parcpd.data.create import as_tensor
from parcpd.data.observed import Observed
from parcpd.kernels.khatri_rao import hadamard
from parcpd.search.candidates import Core, Kind
from parcpd.search.policy import POLICY
from parcpd.solve.problem import Problem
from parcpd.solve.state import Run, State
from parcpd.terms.choice import term_of
from parcpd.terms.compressed import Compressed
from parcpd.terms.tucker import Tucker

CORE_TOL, CORE_SWEEPS = 1e-9, 5000  # the user's limits count sweeps of the tensor


@dataclass(frozen=True)
class CoreFit:
    core: Core
    problem: Problem  # whose loss is the error on the whole tensor, over the core's norm

    @classmethod
    def of(cls, whole: Problem, core: Core) -> CoreFit:
        tucker, tol = core.tucker, whole.tol or CORE_TOL
        sweeps = POLICY.draft_sweeps if core.kind is Kind.DRAFT else CORE_SWEEPS
        if core.is_constrained:
            problem = Problem(
                Compressed(tucker.gathered()), whole.rank, whole.penalties, tol, sweeps
            )
        else:
            term = term_of(Observed(as_tensor(tucker.core)))
            problem = Problem.unconstrained(term, whole.rank, tol, sweeps)
        resolved = tucker.lost > 1e3 * whole.term.rounding
        floor = math.sqrt(tucker.lost) / problem.term.norm if resolved else 0
        return cls(core, replace(problem, floor=floor, is_surrogate=True))

    @property
    def run(self) -> Run:
        assert self.core.candidates.best is not None
        return self.core.candidates.best

    @property
    def model(self) -> State:
        """Collective: of the tensor over its norm."""
        return self.expanded(self.run.best.weights * self.problem.term.norm, self.run.best.factors)

    def expanded(self, weights: Array, factors: Sequence[Array]) -> State:
        """Collective: process 0's model of the core as one of the tensor, by this one's rows."""
        tucker = self.core.tucker
        weights, factors = tucker.layout.group.broadcast((weights, factors))
        if self.core.is_constrained:
            return State(
                weights, tuple(tucker.layout.rows_of(*pair) for pair in enumerate(factors))
            )
        return State(weights, tuple(U @ A for U, A in zip(tucker.bases, factors, strict=True)))

    @property
    def error(self) -> float:
        """On the whole tensor, if the model lies within the bases."""
        return math.hypot(self.run.best.error, self.problem.floor) * self.problem.term.norm

    def leaves_only_noise(self, rounding: float) -> bool:
        left = (self.run.best.error * self.problem.term.norm) ** 2
        return left <= _negligible(self.core.tucker, self.core.tucker.core.size, rounding)

    def has_idle_component(self) -> bool:
        """One that gains no more than from noise, perhaps for want of a faint one that was missed.

        Without component r, and with the others' weights refitted, the squared error rises by
        w_r^2 / inverse(G)_rr, where G is the components' Gram matrix. A Gaussian tensor's best
        rank-one term is about sum(sqrt(I_k)) standard deviations long.
        """
        tucker, best = self.core.tucker, self.run.best
        gram = hadamard([A.T @ A for A in best.factors])
        gains = (best.weights * self.problem.term.norm) ** 2 / np.linalg.inv(
            gram + 1e-12 * np.eye(len(gram))
        ).diagonal()
        from_noise = _variance(tucker) * sum(map(math.sqrt, tucker.layout.shape)) ** 2
        return self.problem.floor > 0 and gains.min() < POLICY.idle_margin * from_noise


def holds_more_than(tucker: Tucker, rank: int, rounding: float) -> bool:
    """Whether some mode of the core has more than noise beyond its first `rank` directions."""
    for mode, (side, length) in enumerate(zip(tucker.core.shape, tucker.layout.shape, strict=True)):
        if rank < side < length:
            unfolding: Array = np.moveaxis(tucker.core, mode, 0).reshape(side, -1)
            beyond = np.linalg.eigvalsh(unfolding @ unfolding.T)[-rank - 1]
            # The largest singular value of Gaussian noise is sqrt(rows) + sqrt(columns).
            entries = (math.sqrt(length) + math.sqrt(unfolding.shape[1])) ** 2
            if beyond > _negligible(tucker, entries, rounding):
                return True
    return False


def _variance(tucker: Tucker) -> float:
    """Of an entry, if all that the core leaves out is white noise."""
    return tucker.lost / (math.prod(tucker.layout.shape) - tucker.core.size)


def _negligible(tucker: Tucker, entries: float, rounding: float) -> float:
    """A sum of squares that noise in so many entries could give, or that hardly moves the error."""
    noise = POLICY.noise_margin * entries * _variance(tucker)
    return max(noise, 2 * POLICY.same_error * tucker.lost) + 1e3 * rounding
