"""Least squares on a Tucker model of the tensor, with factors of the tensor's own lengths.

An unconstrained model can be fitted to the core itself. Constraints speak of the tensor's rows, so
here the factors keep those, and only their MTTKRPs go through the core.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.types import Array
from parcpd.data.create import as_tensor
from parcpd.data.observed import Observed
from parcpd.kernels.khatri_rao import hadamard
from parcpd.terms.least_squares import LeastSquares, Probe, dense_sweep_work
from parcpd.terms.tucker import Tucker


class Compressed(LeastSquares):
    def __init__(self, tucker: Tucker, dtype: DTypeLike | None = None) -> None:
        super().__init__(Observed(as_tensor(tucker.core)), dtype)
        self.tucker, self.bases = tucker, tucker.bases
        self.layout = tucker.layout
        self._projections: dict[int, tuple[Array, Array]] = {}

    def _in_float32(self) -> LeastSquares:
        return Compressed(self.tucker, np.float32)

    def sweep_work(self, rank: int) -> float:
        projecting = 4 * rank * sum(basis.size for basis in self.bases)
        return (
            super().sweep_work(rank) + projecting + dense_sweep_work(self.layout.shape, rank, 0) / 2
        )

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        return self.bases[mode].dot(super().mttkrp(mode, self._projected(matrices)))

    def error(self, weights: Array, factors: Sequence[Array]) -> float:
        """From the model's parts within the bases and outside them, neither of which cancels.

        With G_k = P_k + Q_k a factor's Gram matrix, split so, the part outside has the Gram matrix
        prod(G) - prod(P) = the sum over k of P_0 ... P_(k-1) Q_k G_(k+1) ... G_N.
        """
        inside = self._projected(factors)
        outside = [A - U @ B for A, U, B in zip(factors, self.bases, inside, strict=True)]
        G, P, Q = ([A.T @ A for A in matrices] for matrices in (factors, inside, outside))
        gram = np.sum([hadamard([*P[:k], Q[k], *G[k + 1 :]]) for k in range(len(G))], axis=0)
        return math.sqrt(super().error(weights, inside) ** 2 + max(weights @ gram @ weights, 0))

    def singular_vectors(self, mode: int, count: int, rng: np.random.Generator) -> Array:
        core = LeastSquares(self.observed)
        return self.bases[mode] @ core.singular_vectors(mode, count, rng)

    def _inner_product(
        self, weights: Array, probes: Sequence[Probe], mode: int
    ) -> tuple[float, float]:
        if any(probe.L is not probe.A for probe in probes):
            return 0.0, math.inf
        inside = self._projected([probe.A for probe in probes])
        crossed = self.tree.leaf(mode, inside).dot(inside[mode])
        return self.rescale * float(crossed.diagonal().dot(weights)), 1

    def _projected(self, matrices: Sequence[Array]) -> list[Array]:
        """The same objects for as long as the matrices are, so that partial results stay valid."""
        for mode, matrix in enumerate(matrices):
            if self._projections.get(mode, (None,))[0] is not matrix:
                self._projections[mode] = matrix, self.bases[mode].T.dot(matrix)
        return [self._projections[mode][1] for mode in range(len(matrices))]
