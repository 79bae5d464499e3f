"""Metrics: each turns a factor into the probe with which the other modes are updated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from parcpd.model import Array
from parcpd.parallel.grid import Grid
from parcpd.stopwatch import counts_as
from parcpd.tensor.target import Probe, Target

# Singular values below this fraction of the largest are rounding, and are never inverted.
CUTOFF = {"float64": 1e-6, "float32": 1e-5}


class Metric(Protocol):
    def probe(self, target: Target, mode: int, A: Array, gram: Array) -> Probe: ...


class Euclidean:
    """Least squares: L = A."""

    def probe(self, target: Target, mode: int, A: Array, gram: Array) -> Probe:
        return Probe(A, gram, A, gram)


@dataclass(frozen=True)
class Spectral:
    """With A = U S V.T, L = U f(S) V.T.

    f(s) = s / (s^2 + damping) for the `threshold` largest singular values, and s for the rest.
    """

    threshold: int
    damping: float = 0

    @counts_as("solves")
    def probe(self, target: Target, mode: int, A: Array, gram: Array) -> Probe:
        squares, V = np.linalg.eigh(gram)
        inverted = squares > CUTOFF[target.tree.dtype.name] ** 2 * squares[-1]
        inverted[: len(squares) - self.threshold] = False
        s_over_f = np.where(inverted, squares + self.damping, 1)
        L = A @ ((V / s_over_f) @ V.T)
        # Z comes from the computed L, so that L's rounding cancels in the solve.
        Z = target.layout.inner(mode, A, L)
        return Probe(A, gram, L, Z, (V * s_over_f) @ V.T, s_over_f.max() / s_over_f.min())


class Covariance:
    """L = inverse(M) @ A, for each mode's covariance M: a matrix, its diagonal, or None."""

    def __init__(self, layout: Grid, covariances: Sequence[Array | None]) -> None:
        self.inverse_rows: dict[int, Array] = {}
        for mode, M in enumerate(covariances):
            if M is not None:
                M = M / np.abs(M).max()  # the scale cancels in the update
                inverse = 1 / M if M.ndim == 1 else np.linalg.inv(M)
                self.inverse_rows[mode] = inverse[layout.box[mode]].copy()

    def probe(self, target: Target, mode: int, A: Array, gram: Array) -> Probe:
        if (inverse := self.inverse_rows.get(mode)) is None:
            return EUCLIDEAN.probe(target, mode, A, gram)
        L = inverse[:, None] * A if inverse.ndim == 1 else inverse @ target.layout.all_rows(mode, A)
        return Probe(A, gram, L, target.layout.inner(mode, A, L))


EUCLIDEAN = Euclidean()
