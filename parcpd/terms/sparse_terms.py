"""The terms of a sparse tensor. Their time follows the listed entries, and never the shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.types import Array
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_losses import ListedCriterion, column_sums, relative_error
from parcpd.kernels import tall
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.sparse.sparse_tree import SparseTree
from parcpd.kernels.workers import in_parts
from parcpd.terms.any_loss import AnyLoss
from parcpd.terms.incomplete import expansion_by_row
from parcpd.terms.least_squares import (
    READING_RANK,
    LeastSquares,
    Probe,
    System,
    dense_sweep_work,
)
from parcpd.terms.sparse_subspace import leading_vectors_of

GATHERING = 8  # an operation on a gathered row takes about so many times one in a dense pass
RESOLUTION = 4e-9  # twice the least error that `relative_error` can tell from 0
FLOAT32_FROM_ENTRIES = 1 << 18  # with fewer, Python takes most of a sweep
ENTRIES_PER_ROW = 20  # with fewer, the factors take more time and memory than the entries
RUN_ENTRIES = 1 << 15  # whose slopes stay in the cache


def sparse_sweep_work(shape: tuple[int, ...], nonzeros: int, rank: int, by_row: bool) -> float:
    order = len(shape)
    for_entry = GATHERING * order * max(rank, READING_RANK) + by_row * 4 * rank**2
    for_row = 10 * GATHERING * rank + by_row * (20 * rank**3 + 5e4)
    return dense_sweep_work(shape, rank, 0) + order * nonzeros * for_entry + sum(shape) * for_row


class SparseLeastSquares(LeastSquares):
    """Unlisted entries are zero."""

    observed: Listed
    BY_ROW = False

    def __init__(self, observed: Listed, searches: bool = False) -> None:
        """If it `searches`, the iterates need not be the textbook's, which saves time and memory.

        A large tensor's passes are then in float32 for as long as that gains, and a sweep begins
        with a mode that has most of the rows, since momentum has no use for the first factor.
        """
        self.observed, self.missing, self.is_rough = observed, observed.missing, False
        self.tensor, self.layout, self.norm = observed.tensor, observed.layout, observed.norm or 1.0
        self.eps = RESOLUTION if observed.has_zeros else float(np.finfo(float).eps)
        shape, nonzeros = self.tensor.shape, observed.tensor.nonzeros
        is_large = searches and nonzeros >= FLOAT32_FROM_ENTRIES and 1e-10 < self.norm < 1e10
        if is_large and 2 * max(shape) > sum(shape) and ENTRIES_PER_ROW * max(shape) > nonzeros:
            self.first_mode = shape.index(max(shape))
        self.tree = self._tree(np.float32 if is_large else np.float64)
        self._last: tuple[int, Array] | None = None

    def _tree(self, dtype: DTypeLike) -> Any:
        return SparseTree(self.observed.tensor.listed, 1 / self.norm, self.BY_ROW, dtype)

    def factor_type(self, mode: int, rank: int) -> DTypeLike:
        """Only a tall factor, which is never sent anywhere, is worth holding in float32."""
        factor = np.broadcast_to(0.0, (self.layout.shape[mode], rank))
        return self.tree.dtype if self.layout.group.size == 1 and tall.is_tall(factor) else float

    def use_float64(self) -> bool:
        if self.tree.dtype == np.float64:
            return False
        self.tree = self._tree(np.float64)
        return True

    def gains_from_float32(self, rank: int) -> bool:
        return False

    def sweep_work(self, rank: int) -> float:
        return sparse_sweep_work(
            self.tensor.shape, self.observed.tensor.nonzeros, rank, self.BY_ROW
        )

    def plain_work(self, rank: int) -> float:
        return sparse_sweep_work(self.tensor.shape, self.observed.tensor.nonzeros, rank, False)

    def singular_vectors(self, mode: int, count: int, rng: np.random.Generator) -> Array:
        return self.layout.rows_of(mode, leading_vectors_of(self.observed, mode, count, rng))

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        """In memory that the next call reuses, except for the first mode."""
        tree: Any = self.tree
        is_first = mode == self.first_mode
        M = self.layout.reduce_scatter(mode, tree.mttkrp(mode, matrices, is_first))
        M = M.astype(self.factor_type(mode, M.shape[1]), copy=False)
        self._last = None if is_first else (mode, M)
        return M

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        return super().system(mode, probes, weights)._replace(is_spare=mode == self.first_mode)

    def error(self, weights: Array, factors: Sequence[Array]) -> float:
        tree: Any = self.tree if self.tree.dtype == np.float64 else self._tree(np.float64)
        self._last = None
        return relative_error(self.observed, weights, factors, tree)

    def _inner_product(
        self, weights: Array, probes: Sequence[Probe], mode: int
    ) -> tuple[float, float]:
        if not self._last or self._last[0] != mode or any(p.L is not p.A for p in probes):
            return 0.0, math.inf
        M, A = self._last[1], self.layout.share_of(mode, probes[mode].A)
        return float(tall.column_products(M, A) @ weights), 1


class Completion(SparseLeastSquares):
    """Unlisted entries are missing, so each row has its own system."""

    BY_ROW = True
    last: System | None = None

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        self.last = None  # frees the last systems before the next are made
        others, rank = [*probes[:mode], *probes[mode + 1 :]], len(weights)
        symmetric = all(probe.L is probe.A for probe in probes)
        sets = [[probe.A for probe in others], [probe.L for probe in others]][: 2 - symmetric]
        rows = self.observed.tensor.listed.by_mode[mode]
        assert rows.values is not None
        sums = self.layout.reduce_scatter(mode, rows.systems(sets, rows.values))
        self.last = System(sums[:, :rank], sums[:, rank] / self.norm, symmetric)
        return self.last

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        return expansion_by_row(self.layout, self.last, weights, probes[mode], mode)


class SparsePoisson(AnyLoss, Completion):
    """A zero has a slope of 1 and no curvature, so the unlisted add only sums of columns."""

    observed: Listed

    def __init__(self, observed: Listed) -> None:
        Completion.__init__(self, observed)
        self._take_criterion(ListedCriterion.of(observed))

    # Sparse counts have many local minima, so the budget is in these sweeps and not in plain ones.
    sweep_work = plain_work = SparseLeastSquares.sweep_work

    def _derivatives(
        self, mode: int, weights: Array, factors: Sequence[Array]
    ) -> tuple[Array, Array]:
        listed, rank = self.observed, len(weights)
        rows, others = listed.tensor.listed.by_mode[mode], [*factors[:mode], *factors[mode + 1 :]]
        assert rows.values is not None
        data, scale = rows.values, 1 / self.criterion.unit
        slopes, curvatures = rows.entries(factors[mode] * weights, others), np.empty(rows.count)

        def from_rates(part: slice) -> None:
            for start in range(part.start, part.stop, RUN_ENTRIES):
                span = slice(start, start + RUN_ENTRIES)
                x = np.multiply(data[span], scale, dtype=float)
                slopes[span], curvatures[span] = listed.loss.slopes(x, slopes[span], 0, np)
                slopes[span] -= listed.has_zeros

        in_parts(from_rates, rows.count, 16 * rows.count, RUN_ENTRIES)
        sums = self.layout.reduce_scatter(mode, rows.systems([others], slopes, curvatures))
        if listed.has_zeros:
            totals = column_sums(listed, factors)
            sums[:, rank] += hadamard(totals[:mode] + totals[mode + 1 :])
        return sums[:, rank], sums[:, :rank]
