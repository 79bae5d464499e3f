"""Methods that take parameters: pass one as `cp(..., method=)`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.base.checks import whole_number
from parcpd.base.errors import InputError
from parcpd.base.types import Array, Shape, real_array
from parcpd.data.entry_weights import EntryWeights
from parcpd.solve import methods
from parcpd.solve.metrics import EUCLIDEAN, InverseCovariance, Spectral
from parcpd.solve.problem import Problem


@dataclass(frozen=True)
class Hybrid:
    """Invert the `threshold` largest singular values of each factor, with no damping.

    Parameters
    ----------
    threshold : int
        0 is ALS, and the rank is AMDM as Singh and Solomonik published it.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((9, 8, 7), rank=2)
    >>> parcpd.cp(X, 2, method=parcpd.Hybrid(2)).rel_error < 1e-10
    True
    """

    threshold: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", whole_number("threshold", self.threshold, 0))

    def check(self, shape: Shape, rank: int) -> None:
        if self.threshold > rank:
            raise InputError(f"threshold must be from 0 to the rank, {rank}; got {self.threshold}")

    def phases(self, problem: Problem) -> methods.Method:
        if self.threshold == 0:
            return methods.als(problem.rank)
        return methods.with_metric("hybrid", Spectral(self.threshold))


class Mahalanobis:
    """Least squares in the distance that a covariance for each mode defines.

    Parameters
    ----------
    metrics : list
        For each mode a symmetric positive definite matrix, a vector of variances, or None for the
        identity.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((9, 8, 7), rank=2, noise=0.1)
    >>> method = parcpd.Mahalanobis([None, np.linspace(1, 4, 8), None])
    >>> parcpd.cp(X, 2, method=method).converged
    True
    """

    def __init__(self, metrics: Sequence[Any]) -> None:
        if not isinstance(metrics, Sequence | np.ndarray):
            raise InputError("metrics must be a list with a matrix, a vector or None for each mode")
        self.metrics = [None if M is None else _covariance(k, M) for k, M in enumerate(metrics)]

    @property
    def correlated(self) -> bool:
        matrices = (M for M in self.metrics if M is not None and M.ndim == 2)
        return any(np.count_nonzero(M) > len(M) for M in matrices)

    def as_weights(self, weights: EntryWeights) -> EntryWeights | None:
        """`weights` over the variances, which is all that diagonal metrics come to."""
        for mode, M in enumerate(self.metrics):
            if M is not None:
                weights = weights.along(mode, 1 / (M if M.ndim == 1 else M.diagonal()))
        return weights if weights.whole or weights.block is not None else None

    def __repr__(self) -> str:
        """Names each metric by a digest, so that fits with other metrics can be told apart."""
        names = (M if M is None else hashlib.sha256(M.data).hexdigest()[:12] for M in self.metrics)
        return f"Mahalanobis([{', '.join(map(str, names))}])"

    def check(self, shape: Shape, rank: int) -> None:
        if len(self.metrics) != len(shape):
            raise InputError(f"there are {len(self.metrics)} metrics for {len(shape)} modes")
        for mode, (M, length) in enumerate(zip(self.metrics, shape, strict=True)):
            if M is not None and len(M) != length:
                raise InputError(
                    f"the metric of mode {mode} has size {len(M)}, but the mode has length {length}"
                )

    def phases(self, problem: Problem) -> methods.Method:
        if problem.covariance is None:  # the variances have become entry weights
            return methods.with_metric("mahalanobis", EUCLIDEAN)
        return methods.with_metric("mahalanobis", InverseCovariance(problem.covariance))


def _covariance(mode: int, values: Any) -> Array:
    name = f"the metric of mode {mode}"
    M = real_array(name, values)
    if M.size == 0 or M.ndim not in (1, 2) or M.shape[0] != M.shape[-1]:
        raise InputError(f"{name} must be a vector or a square matrix; its shape is {M.shape}")
    variances = M if M.ndim == 1 else M.diagonal()
    if (variances <= 0).any():
        index = int(variances.argmin())
        raise InputError(
            f"{name} is not positive definite: variance {index} is {variances[index]:g}"
        )
    if M.ndim == 1:
        return M
    correlations = M / np.sqrt(variances) / np.sqrt(variances)[:, None]
    if np.abs(correlations - correlations.T).max() > 1e-6:
        raise InputError(f"{name} is not symmetric")
    eigenvalues = np.linalg.eigvalsh(correlations)
    if eigenvalues[0] <= 1e-14 * eigenvalues[-1]:
        raise InputError(f"{name} is not positive definite: it has an eigenvalue of 0 or less")
    return (M + M.T) / 2
