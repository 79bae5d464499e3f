"""Targets with missing entries. They answer the same questions, over the observed entries."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from parcpd.kernels.gaps import fill_gaps
from parcpd.kernels.plan import plan_passes
from parcpd.kernels.reconstruct import residual_squares
from parcpd.kernels.tree import DimensionTree
from parcpd.model import Array
from parcpd.partition import largest_block
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import Gaps
from parcpd.tensor.target import ROUNDING, Probe, Target

# Imputing slows a fit more, the more is missing; past these fractions, overall and in any one
# slice, a system per row is worth its cost.
IMPUTE_UP_TO, IMPUTE_SLICES_UP_TO = 0.15, 0.8
PAIR_BYTES = 1 << 28  # for the partial results of the mask, if the block is smaller


@contextmanager
def target_of(tensor: Tensor, gaps: Gaps | None, impute: bool = False) -> Iterator[Target]:
    """`impute` suits callers that only evaluate a model, for which imputing is exact."""
    if gaps is None:
        yield Target(tensor)
        return
    fractions = np.concatenate([gaps.fractions(mode) for mode in range(tensor.ndim)])
    few = gaps.fraction <= IMPUTE_UP_TO and fractions[fractions < 1].max() <= IMPUTE_SLICES_UP_TO
    with gaps.zeroed() as block:
        yield Imputed(block, gaps) if impute or few else RowWise(block, gaps)


class Masked(Target, ABC):
    """`block` is writable, and has zeros in its gaps when it is clear."""

    def __init__(self, block: Array, gaps: Gaps) -> None:
        super().__init__(Tensor(gaps.tensor.layout, block, gaps.tensor.axes))
        self.block, self.gaps = block, gaps
        self.unobserved = [gaps.fractions(mode) == 1 for mode in range(block.ndim)]

    @abstractmethod
    def fill(self, weights: Array, factors: Sequence[Array]) -> float:
        """Give the gaps a model's values. Returns this block's sum of their squares."""


class Imputed(Masked):
    """Before each sweep the gaps take the model's values, which cannot raise the error."""

    def __init__(self, block: Array, gaps: Gaps) -> None:
        super().__init__(block, gaps)
        self.positions = gaps.positions()
        self.imputed: list[Array] = []
        self.imputed_squares = 0.0

    @property
    def rounding(self) -> float:
        return ROUNDING[self.block.dtype.name]  # the imputed values are stored in it

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        super().begin(weights, factors, across_sweeps=False)
        if list(map(id, self.imputed)) != list(map(id, (weights, *factors))):
            self._impute(weights, factors)

    def working_bytes(self, rank: int) -> int:
        return self.positions.nbytes

    def clear(self) -> None:
        if self.imputed:
            self.block.ravel(order="K")[self.positions] = 0
        self.imputed, self.tree.path = [], []

    def fill(self, weights: Array, factors: Sequence[Array]) -> float:
        self.begin(weights, factors, across_sweeps=False)
        return self.imputed_squares

    def _squares(self, weights: Array, factors: Sequence[Array]) -> float:
        self.begin(weights, factors, across_sweeps=False)
        squares = super()._squares(weights, factors)
        if self.block.dtype != np.float64:  # the imputed values were rounded as they were stored
            squares -= self._impute(weights, factors)
        return max(squares, 0.0)

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        squared, *rest = super()._expansion(weights, probes, mode)
        squared += self.imputed_squares
        return [squared - self._impute(weights, [probe.A for probe in probes]), *rest]

    def _impute(self, weights: Array, factors: Sequence[Array]) -> float:
        """Returns the squared distance from the values that were there."""
        sums = fill_gaps(self.block, self.positions, weights * self.norm, factors, 1 / self.norm)
        self.imputed, self.tree.path = [weights, *factors], []
        self.imputed_squares = sums[0]
        return sums[1]


class RowWise(Masked):
    """Each row has its own Z: an MTTKRP of the mask with the products of pairs of columns."""

    def __init__(self, block: Array, gaps: Gaps) -> None:
        super().__init__(block, gaps)
        self.observed, self.is_clear = gaps.observed(), True
        self.mask_tree = DimensionTree(self.observed, dtype=np.float64)
        self.pairs: dict[int, tuple[Probe, Array]] = {}
        self.last: tuple[Array, Array] = np.empty(0), np.empty(0)

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        super().begin(weights, factors, across_sweeps)
        self.mask_tree.across_sweeps = across_sweeps
        self.clear()

    def clear(self) -> None:
        if not self.is_clear:
            self.block *= self.observed
        self.is_clear = True

    def fill(self, weights: Array, factors: Sequence[Array]) -> float:
        squares, self.is_clear = 0.0, False
        for window, _, gaps in self.gaps.pieces(self.block):
            rows = [factor[span] for factor, span in zip(factors, window, strict=True)]
            squares += fill_gaps(
                self.block[window], gaps, weights * self.norm, rows, 1 / self.norm
            )[0]
        return squares

    def working_bytes(self, rank: int) -> int:
        return rowwise_bytes(self.block, rank)

    def support(self, factors: Sequence[Array]) -> Array:
        """Collective: the observed share of each unit component, over that of the entries."""
        squares = [factor**2 for factor in factors]
        shares = self.layout.group.sum((self.mask_tree.mttkrp(0, squares) * squares[0]).sum(axis=0))
        return self.layout.group.copy_root(shares) / (1 - self.gaps.fraction)

    def normal_equations(self, mode: int, probes: Sequence[Probe]) -> tuple[Array, Array]:
        self.last = np.empty(0), np.empty(0)  # frees the last systems before the next are made
        rank, symmetric = probes[0].A.shape[1], all(probe.L is probe.A for probe in probes)
        left, right = _column_pairs(rank, symmetric)
        for k, probe in enumerate(probes):
            cached = self.pairs.get(k)
            if cached is None or cached[0] is not probe or cached[1].shape[1] != len(left):
                self.pairs[k] = probe, probe.A[:, left] * probe.L[:, right]
        sums = self.layout.slabs[mode].sum_and_divide(self._mask_mttkrp(mode, len(left)))
        Z = np.empty((len(sums), rank, rank))
        Z[:, right, left] = sums  # overwritten, unless only one triangle was computed
        Z[:, left, right] = sums
        self.last = Z, self.mttkrp(mode, [probe.L for probe in probes])
        return self.last

    def _mask_mttkrp(self, mode: int, width: int) -> Array:
        matrices, block = [self.pairs[k][1] for k in range(self.tensor.ndim)], self.tensor.block
        column_bytes = 8 * block.size // max(1, min(block.shape))
        step = max(1, max(PAIR_BYTES, block.nbytes) // max(1, column_bytes))
        if width <= step:
            return self.mask_tree.mttkrp(mode, matrices)
        chunks = ([m[:, start : start + step] for m in matrices] for start in range(0, width, step))
        return np.hstack([self.mask_tree.mttkrp(mode, chunk) for chunk in chunks])

    def _squares(self, weights: Array, factors: Sequence[Array]) -> float:
        block, scale = self.tensor.block, 1 / self.norm
        return residual_squares(block, weights * self.norm, factors, scale, self.observed)

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        if any(probe.L is not probe.A for probe in probes):
            return [0.0, 0.0, math.inf]
        (Z, M), A = self.last, self.layout.share_of(mode, probes[mode].A) * weights
        own, lengths = float(self.layout.group.index == 0), np.sqrt(np.einsum("irr->ir", Z))
        size = ((np.abs(A) * lengths).sum(axis=1) ** 2).sum()
        return [own + np.vdot(A, (A[:, None, :] @ Z)[:, 0] - 2 * M), own + size, 1]


def rowwise_bytes(block: Array, rank: int) -> int:
    return block.size + 8 * rank**2 * (sum(block.shape) + 2 * max(block.shape))


def pair_bytes(tensor: Tensor, rank: int) -> int:
    """What the mask's partial results take in a row-wise least-squares sweep."""
    block = largest_block(tensor.shape, tensor.grid)
    passes = plan_passes(block, False, 8, rank * (rank + 1) // 2, True)
    return min(max(step.work_bytes for step in passes), max(PAIR_BYTES, tensor.block.nbytes))


@lru_cache(maxsize=4)
def _column_pairs(rank: int, symmetric: bool) -> tuple[Array, ...]:
    return np.triu_indices(rank) if symmetric else np.divmod(np.arange(rank * rank), rank)
