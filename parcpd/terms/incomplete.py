"""Least squares over the observed entries of a tensor that has missing ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import numpy as np

from parcpd.base.devices import to_host
from parcpd.base.types import Array, Shape
from parcpd.data.blocks import TiledBlock
from parcpd.data.missing import MissingEntries
from parcpd.data.observed import Observed
from parcpd.kernels.dense.mask_tree import MaskTree
from parcpd.parallel.grid import Grid
from parcpd.terms.least_squares import (
    READING_RANK,
    UNKNOWN,
    Estimate,
    LeastSquares,
    Probe,
    System,
    dense_sweep_work,
)

# Imputing slows a fit more, the more is missing; past these fractions, overall and in any one
# slice, a system per row is worth its cost.
IMPUTE_UP_TO, IMPUTE_SLICES_UP_TO = 0.15, 0.8
ROUGH_FROM_ERROR = 1e-3  # the next core may be 100 times better, and still far above float32
PAIR_BYTES = 1 << 28  # for the mask's partial results, if the block is smaller


def needs_row_systems(missing: MissingEntries) -> bool:
    fractions = np.concatenate([missing.fractions(k) for k in range(missing.tensor.ndim)])
    return missing.fraction > IMPUTE_UP_TO or fractions[fractions < 1].max() > IMPUTE_SLICES_UP_TO


class Incomplete(LeastSquares):
    block: TiledBlock
    missing: MissingEntries

    def impute(self, model: tuple[Array, Sequence[Array]] | None) -> None:
        if model is not None or self.block.reader.model is not None:
            self.block.impute(model and (model[0] * self.norm, model[1]))
            self.tree.path = []

    def for_compression(self, error: float) -> LeastSquares:
        """Imputed tiles are copies anyway, and may as well be in float32."""
        if error < ROUGH_FROM_ERROR or self.tree.gain != 1:
            return self
        other = copy(self)
        other.block = self.block.rough()
        return other


class Imputed(Incomplete):
    """In each sweep the missing entries take the values of the model that it starts from.

    That is expectation-maximisation: the imputed tensor's error bounds the true one from above and
    equals it at the start, so a sweep that lowers one lowers the other.
    """

    PASSES = 6  # with the imputation and the error, which are in float64

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        self.impute((weights, factors))

    def estimate(self, weights: Array, probes: Sequence[Probe], mode: int) -> Estimate:
        return UNKNOWN


class RowWise(Incomplete):
    """Each row has its own Z: an MTTKRP of the mask with the products of pairs of columns."""

    def __init__(self, observed: Observed) -> None:
        super().__init__(observed)
        self.mask_tree = self.missing.mask_tree(self.block.tree_type)
        self.pairs: dict[int, tuple[Probe, Array]] = {}
        self.last: System | None = None

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        self.tree.across_sweeps = self.mask_tree.tree.across_sweeps = across_sweeps
        self.impute(None)

    def gains_from_float32(self, rank: int) -> bool:
        return False  # the mask's passes take the time, and their sums need float64

    def sweep_work(self, rank: int) -> float:
        shape, pairs = self.tensor.shape, rank * (rank + 1) // 2
        for_mask = 4 * self.tensor.size * max(pairs, READING_RANK)
        # Small systems are inverted far below the speed of a pass.
        return dense_sweep_work(shape, rank) + for_mask + (20 * rank**3 + 5e4) * sum(shape)

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        self.last = None  # frees the last systems before the next are made
        rank, symmetric = probes[0].A.shape[1], all(probe.L is probe.A for probe in probes)
        left, right = column_pairs(rank, symmetric)
        for k, probe in enumerate(probes):
            cached = self.pairs.get(k)
            if cached is None or cached[0] is not probe or cached[1].shape[1] != len(left):
                self.pairs[k] = probe, probe.A[:, left] * probe.L[:, right]
        products = [self.pairs[k][1] for k in range(len(probes))]
        sums = mask_mttkrp(self.layout, self.mask_tree, mode, products)
        Z = np.empty((len(sums), rank, rank))
        Z[:, right, left] = sums  # overwritten, unless only one triangle was computed
        Z[:, left, right] = sums
        self.last = System(Z, to_host(self.mttkrp(mode, [probe.L for probe in probes])), symmetric)
        return self.last

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        return expansion_by_row(self.layout, self.last, weights, probes[mode], mode)


def expansion_by_row(
    layout: Grid, last: System | None, weights: Array, probe: Probe, mode: int
) -> list[float]:
    """Row by row, the squared error is |x|^2 + a @ Z @ a - 2 a @ m."""
    if last is None or not last.symmetric or probe.L is not probe.A:
        return [0.0, 0.0, math.inf]
    (Z, M, *_), A = last, layout.share_of(mode, probe.A) * weights
    own, lengths = float(layout.group.index == 0), np.sqrt(np.einsum("irr->ir", Z))
    size = ((np.abs(A) * lengths).sum(axis=1) ** 2).sum()
    return [own + np.vdot(A, (A[:, None, :] @ Z)[:, 0] - 2 * M), own + size, 1]


def mask_mttkrp(layout: Grid, tree: MaskTree, mode: int, matrices: Sequence[Array]) -> Array:
    """Collective: this process's share of its rows. Many columns take several passes."""
    width, step = matrices[0].shape[1], pairs_per_pass(layout.block_shape)
    if width <= step:
        return layout.reduce_scatter(mode, tree.mttkrp(mode, matrices))
    chunks = ([m[:, start : start + step] for m in matrices] for start in range(0, width, step))
    return layout.reduce_scatter(mode, np.hstack([tree.mttkrp(mode, c) for c in chunks]))


def pairs_per_pass(block: Shape) -> int:
    """As many as PAIR_BYTES hold, or the block's own size, whichever mode the pass contracts."""
    shortest = max(1, min(block))
    return max(shortest, PAIR_BYTES * shortest // max(1, 8 * math.prod(block)))


@lru_cache(maxsize=4)
def column_pairs(rank: int, symmetric: bool) -> tuple[Array, ...]:
    return np.triu_indices(rank) if symmetric else np.divmod(np.arange(rank * rank), rank)
