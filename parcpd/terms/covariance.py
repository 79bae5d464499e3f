"""The Mahalanobis distance that a covariance for each mode defines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from parcpd.base.partition import box_shape, overlap, shifted, windows
from parcpd.base.types import Array, Box
from parcpd.data.observed import Observed
from parcpd.kernels.dense.multiply import multiply_modes
from parcpd.kernels.dense.reconstruct import small_reconstruction


class Covariance:
    """The squared norm of a tensor E is <E, E times W_k in each mode k>.

    W_k is the inverse of mode k's covariance, which is a matrix, its diagonal, or None for the
    identity. Some are matrices; diagonals alone are entry weights.
    """

    def __init__(self, observed: Observed, covariances: Sequence[Array | None]) -> None:
        self.observed, self.layout = observed, observed.layout
        self.scale = 1.0
        self.diagonals = [np.ones(length) for length in self.layout.shape]
        self.matrix_rows: dict[int, Array] = {}  # this process's, of each W_k that is not diagonal
        for mode, M in enumerate(covariances):
            if M is None:
                continue
            self.scale *= float(np.abs(M).max())
            M = M / np.abs(M).max()  # the scale cancels in updates and in relative distances
            if M.ndim == 1 or np.count_nonzero(M) == len(M):
                self.diagonals[mode] = 1 / (M if M.ndim == 1 else M.diagonal())
            else:
                self.matrix_rows[mode] = np.linalg.inv(M)[self.layout.box[mode]].copy()

    def times(self, mode: int, rows: Array) -> Array:
        """Collective: this process's rows of W_k @ A, from its rows of A."""
        if mode in self.matrix_rows:
            return self.matrix_rows[mode] @ self.layout.all_rows(mode, rows)
        return self.diagonals[mode][self.layout.box[mode], None] * rows

    def distance(self, weights: Array, rows: Sequence[Array]) -> float:
        """Collective: that of a model from the tensor, over that of zero."""
        return math.sqrt(max(self._squares(weights, rows), 0) / self._squares_of_tensor)

    def objective(self, weights: Array, rows: Sequence[Array]) -> float:
        """Collective: half the squared distance, in the data's units."""
        norm = self.observed.norm
        return self._squares(weights, rows) * norm / self.scale * norm / 2

    @cached_property
    def _squares_of_tensor(self) -> float:
        return self._squares(np.zeros(1), [np.ones((n, 1)) for n in self.layout.block_shape])

    def _squares(self, weights: Array, rows: Sequence[Array]) -> float:
        factors = [self.layout.all_rows(mode, A) for mode, A in enumerate(rows)]
        weighted = [self.layout.all_rows(k, self.times(k, A)) for k, A in enumerate(rows)]
        parts = (self._part(w, weights, factors, weighted) for w in windows(self.layout.shape))
        return float(self.layout.group.sum([sum(parts, 0.0)])[0])

    def _part(
        self, window: Box, weights: Array, factors: list[Array], weighted: list[Array]
    ) -> float:
        """Collective: this block's part of <X - Y, W X - W Y> within a window of the tensor."""
        block, own, norm = self.observed.block(), self.layout.box, self.observed.norm
        shared = overlap(window, own)
        # Along a mode with a full matrix, every entry of the block reaches into the window.
        source = tuple(own[k] if k in self.matrix_rows else s for k, s in enumerate(shared))
        reached = tuple(window[k] if k in self.matrix_rows else s for k, s in enumerate(shared))
        image = np.zeros(box_shape(window))
        if 0 not in box_shape(source):
            matrices = {k: W[:, window[k]] for k, W in self.matrix_rows.items()}
            product = multiply_modes(block.part(shifted(source, own, -1)), matrices)
            image[shifted(reached, window, -1)] = product / norm
        image = self.layout.group.sum(image)
        if 0 in box_shape(shared):
            return 0.0

        def model(whole: list[Array]) -> Array:
            return small_reconstruction(weights, [A[s] for A, s in zip(whole, shared, strict=True)])

        residual = block.part(shifted(shared, own, -1)) / norm - model(factors)
        image = self._scaled(image[shifted(shared, window, -1)], shared)
        return float(np.vdot(residual, image - model(weighted)))

    def _scaled(self, values: Array, box: Box) -> Array:
        """Entries in `box`, times the diagonal W_k."""
        spans = zip(self.diagonals, box, strict=True)
        return math.prod(np.ix_(*(diagonal[span] for diagonal, span in spans)), start=values)
