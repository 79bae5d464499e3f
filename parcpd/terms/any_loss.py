"""Terms with a loss other than least squares, or with weights on the entries."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.data.criterion import Criterion
from parcpd.data.observed import Observed
from parcpd.kernels.khatri_rao import hadamard
from parcpd.terms.incomplete import column_pairs
from parcpd.terms.least_squares import (
    UNKNOWN,
    Estimate,
    LeastSquares,
    Probe,
    System,
    dense_sweep_work,
)

# While every entry of the model keeps this share of its value, -log m stays below a parabola of
# twice its present curvature. So a Newton step within that limit cannot raise a Poisson loss.
KEPT_SHARE = 1 / 3
LEAST_CURVATURE = 1e-10  # of the usual one; a row of zero counts has a slope and no curvature
ENTRY_WORK = 40  # operations for an entry's loss and its slopes


def newton_sweep_work(shape: Shape, rank: int) -> float:
    """A pass for each mode with the model, the slopes and the curvatures, and one for the loss."""
    passes = len(shape) * (rank * (rank + 5) + ENTRY_WORK) + 2 * rank + ENTRY_WORK
    return (
        dense_sweep_work(shape, rank, 0) * 3 + math.prod(shape) * passes + 20 * rank**3 * sum(shape)
    )


class AnyLoss(LeastSquares):
    """Each row takes a Newton step: it minimises the loss's parabola about the present model.

    With k the Khatri-Rao row of an entry, and g and h the loss's slope and curvature there, row a
    has Z = sum of h k k.T and M = a Z - sum of g k. For weighted least squares that is exact, and
    for Huber's loss it is iteratively reweighted least squares.
    """

    def __init__(self, observed: Observed) -> None:
        super().__init__(observed)
        self._take_criterion(Criterion.of(observed))

    def _take_criterion(self, criterion: Criterion) -> None:
        self.criterion, self.norm = criterion, criterion.norm
        self._misfits: deque[tuple[Array, float]] = deque(maxlen=4)

    def gains_from_float32(self, rank: int) -> bool:
        return False

    def sweep_work(self, rank: int) -> float:
        return newton_sweep_work(self.tensor.shape, rank)

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        criterion, factors = self.criterion, [probe.A for probe in probes]
        scale = self.norm / criterion.unit
        slopes, Z = self._derivatives(mode, weights * scale, factors)
        Z /= criterion.stiffness
        diagonals = np.einsum("irr->ir", Z)
        diagonals += LEAST_CURVATURE * (1 + diagonals.mean(axis=1, keepdims=True) / 100)
        present = self.layout.share_of(mode, factors[mode]) * weights
        M = np.vecdot(Z, present[:, None]) - slopes / (criterion.stiffness * scale)
        return System(Z, M, kept_share=KEPT_SHARE * criterion.loss.positive)

    def _derivatives(
        self, mode: int, weights: Array, factors: Sequence[Array]
    ) -> tuple[Array, Array]:
        """The loss's gradient and Hessian in each of this process's share of the rows."""
        passes, layout, rank = self.criterion.passes, self.layout, len(weights)
        left, right = column_pairs(rank, True)
        pairs = [A[:, left] * A[:, right] for A in factors]
        with nullcontext() if passes.loss.compiled else layout.group.sharing_failure():
            own = passes.mttkrps(mode, weights, factors, pairs)
        sums = layout.reduce_scatter(mode, own)
        sums[~np.isfinite(sums).all(axis=1)] = 0  # a row whose trial overflowed stays as it is
        Z = np.empty((len(sums), rank, rank))
        Z[:, right, left] = Z[:, left, right] = sums[:, rank:]
        return sums[:, :rank], Z

    def estimate(self, weights: Array, probes: Sequence[Probe], mode: int) -> Estimate:
        return UNKNOWN

    def error(self, weights: Array, factors: Sequence[Array]) -> float:
        excess, error = self.criterion.totals(weights * self.norm, factors)
        self._misfits.append((weights, self.criterion.misfit(excess)))
        return error

    def misfit(self, error: float, weights: Array, factors: Sequence[Array]) -> float:
        """The pass that gave the error gave this too."""
        if not any(known is weights for known, _ in self._misfits):
            self.error(weights, factors)
        return next(misfit for known, misfit in self._misfits if known is weights)

    def objective(self, loss: float) -> float:
        return self.criterion.objective(loss)


class SliceWeighted(AnyLoss):
    """Least squares whose weights are a product of one for each slice of each mode.

    They then only change a factor's probe, to L = diag(d) A, and the passes are plain ones.
    """

    def __init__(self, observed: Observed, by_mode: Sequence[Array]) -> None:
        super().__init__(observed)
        self.slice_weights = self.layout.own_rows([(d / d.mean())[:, None] for d in by_mode])
        self._weighted: dict[int, tuple[Array, Array, Array]] = {}  # so that partials stay valid

    def sweep_work(self, rank: int) -> float:
        return dense_sweep_work(self.tensor.shape, rank, 4)

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        for k, probe in enumerate(probes):
            if self._weighted.get(k, (None,))[0] is not probe.A:
                L = self.slice_weights[k] * probe.A
                self._weighted[k] = probe.A, L, self.layout.inner(k, probe.A, L)
        _, Ls, Zs = zip(*(self._weighted[k] for k in range(len(probes))), strict=True)
        own = self.layout.share_of(mode, self.slice_weights[mode])
        return System(hadamard(Zs[:mode] + Zs[mode + 1 :]), self.mttkrp(mode, Ls), row_weights=own)
