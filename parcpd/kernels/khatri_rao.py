"""The Khatri-Rao product, and where to split a list of modes into two such products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parcpd.base.types import Array


def khatri_rao(factors: Sequence[Array]) -> Array:
    """The columnwise Kronecker product. The last factor's row runs fastest, as in C order."""
    if len(factors) == 1:
        return factors[0]
    split = optimal_split([len(factor) for factor in factors])
    left, right = khatri_rao(factors[:split]), khatri_rao(factors[split:])
    return (left[:, None, :] * right).reshape(-1, left.shape[1])


def hadamard(matrices: Sequence[Array]) -> Array:
    """The elementwise product.

    With K = khatri_rao([A, B]), K.T @ K = hadamard([A.T @ A, B.T @ B]), because the inner product
    of two Kronecker products is the product of their parts' inner products.
    """
    return math.prod(matrices[1:], start=matrices[0])


def optimal_split(shape: Sequence[int]) -> int:
    """The s that minimises prod(shape[:s]) + prod(shape[s:])."""
    return min(range(1, len(shape)), key=lambda s: math.prod(shape[:s]) + math.prod(shape[s:]))
