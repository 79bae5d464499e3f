"""The Khatri-Rao product, and the split that keeps two of them smallest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parcpd.model import Array


def khatri_rao(factors: Sequence[Array]) -> Array:
    """The columnwise Kronecker product. The last factor's row runs fastest, as in C order."""
    if len(factors) == 1:
        return factors[0]
    split = optimal_split([len(factor) for factor in factors])
    left, right = khatri_rao(factors[:split]), khatri_rao(factors[split:])
    return (left[:, None, :] * right).reshape(-1, left.shape[1])


def hadamard(matrices: Sequence[Array]) -> Array:
    """The elementwise product. Of Gram matrices, it is the Gram matrix of the Khatri-Rao one."""
    return math.prod(matrices[1:], start=matrices[0])


def optimal_split(shape: Sequence[int]) -> int:
    """The s that minimises prod(shape[:s]) + prod(shape[s:])."""
    return min(range(1, len(shape)), key=lambda s: math.prod(shape[:s]) + math.prod(shape[s:]))
