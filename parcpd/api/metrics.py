"""Methods that take parameters: pass one as `cp(..., method=)`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.errors import InputError, whole_number
from parcpd.model import Array, real_array
from parcpd.parallel.grid import Grid
from parcpd.partition import Shape
from parcpd.solve import methods
from parcpd.solve.metrics import Covariance, Spectral


@dataclass(frozen=True)
class Hybrid:
    """Invert the `threshold` largest singular values of each factor, with no damping.

    0 is ALS, and the rank is AMDM as published.
    """

    threshold: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", whole_number("threshold", self.threshold, 0))

    def check(self, shape: Shape, rank: int) -> None:
        if self.threshold > rank:
            raise InputError(f"threshold must be from 0 to the rank, {rank}; got {self.threshold}")

    def phases(self, layout: Grid) -> methods.Method:
        if self.threshold == 0:
            return methods.Method((methods.ALS,))
        return methods.in_metric("hybrid", Spectral(self.threshold))


class Mahalanobis:
    """Least squares in the distance that a covariance for each mode defines.

    Each is a symmetric positive definite matrix, a vector of variances, or None for the identity.
    """

    def __init__(self, metrics: Sequence[Any]) -> None:
        if not isinstance(metrics, Sequence | np.ndarray):
            raise InputError("metrics must be a list with a matrix, a vector or None for each mode")
        self.metrics = [None if M is None else _covariance(k, M) for k, M in enumerate(metrics)]

    @property
    def correlated(self) -> bool:
        matrices = (M for M in self.metrics if M is not None and M.ndim == 2)
        return any(np.count_nonzero(M) > len(M) for M in matrices)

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

    def phases(self, layout: Grid) -> methods.Method:
        return methods.in_metric("mahalanobis", Covariance(layout, self.metrics))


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
