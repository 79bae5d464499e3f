"""Metrics: each turns a factor into the probe with which the other modes are updated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from parcpd.base.devices import beside
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.terms.covariance import Covariance
from parcpd.terms.least_squares import LeastSquares, Probe

# Singular values below this fraction of the largest are rounding, and are never inverted.
CUTOFF = {"float64": 1e-6, "float32": 1e-5}


class Metric(Protocol):
    def probe(self, term: LeastSquares, mode: int, A: Array, gram: Array) -> Probe: ...


class Euclidean:
    """Least squares: L = A."""

    def probe(self, term: LeastSquares, mode: int, A: Array, gram: Array) -> Probe:
        return Probe(A, gram, A, gram)


@dataclass(frozen=True)
class Spectral:
    """With A = U S V.T, L = U f(S) V.T.

    f(s) = s / (s^2 + damping) for the `threshold` largest singular values, and s for the rest.
    """

    threshold: int
    damping: float = 0

    @counts_as("solves")
    def probe(self, term: LeastSquares, mode: int, A: Array, gram: Array) -> Probe:
        squares, V = np.linalg.eigh(gram)
        inverted = squares > CUTOFF[term.tree.dtype.type.__name__] ** 2 * squares[-1]
        inverted[: len(squares) - self.threshold] = False
        s_over_f = np.where(inverted, squares + self.damping, 1)
        L = A.dot(beside(A, (V / s_over_f) @ V.T))
        # Z comes from the computed L, so that L's rounding cancels in the solve.
        Z = term.layout.inner(mode, A, L)
        return Probe(A, gram, L, Z, (V * s_over_f) @ V.T, s_over_f.max() / s_over_f.min())


@dataclass(frozen=True)
class InverseCovariance:
    """L = inverse(M) @ A, for the mode's covariance M."""

    covariance: Covariance

    def probe(self, term: LeastSquares, mode: int, A: Array, gram: Array) -> Probe:
        L = self.covariance.times(mode, A)
        return Probe(A, gram, L, term.layout.inner(mode, A, L))


EUCLIDEAN = Euclidean()
