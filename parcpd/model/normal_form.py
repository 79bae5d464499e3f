"""One form for the many models that stand for the same tensor."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels import tall
from parcpd.model.cp_model import CPModel

TIE = 1e-4  # entries this close in size count as equal in the choice of a sign


def unit_columns(model: CPModel, may_overwrite: bool = False) -> tuple[Array, list[Array]]:
    """Weights and unit-column factors of the same tensor. A zero column becomes a constant one."""
    weights, factors = model.weights, []
    for factor in model.factors:
        with np.errstate(over="ignore"):
            squares = np.einsum("ir,ir->r", factor, factor)
        if not 1e-200 < squares.min() <= squares.max() < 1e200:
            peaks = np.abs(factor).max(axis=0)  # dividing first keeps the squares in range
            factor = np.divide(factor, peaks, out=np.ones_like(factor), where=peaks > 0)
            weights, squares = weights * peaks, np.einsum("ir,ir->r", factor, factor)
        norms = np.sqrt(squares)
        weights = weights * norms
        factors.append(np.divide(factor, norms, out=factor if may_overwrite else None))
    return weights, factors


def peak_signs(matrix: Array) -> Array:
    """The sign of each column's largest entry.

    Of entries that nearly tie it takes the first, so that rounding does not decide the sign.
    """
    least, high = tall.column_extremes(matrix)
    low = -least
    signs, peaks = np.sign(high - low), (1 - TIE) * np.maximum(high, low)
    for r in np.flatnonzero(np.minimum(high, low) >= peaks):
        signs[r] = np.sign(matrix[np.argmax(np.abs(matrix[:, r]) >= peaks[r]), r])
    return signs


def canonical(
    model: CPModel, nonnegative: Collection[int] = (), fixed: dict[int, Array] | None = None
) -> CPModel:
    """Unit columns, weights non-negative and descending, and fixed signs.

    In each mode whose signs are free, but the first, each column's largest entry is positive.
    Modes in `fixed`, whose unit columns `model` holds, come back as given and in their order.
    It uses the model's factors up, as they may be very long.
    """
    weights, factors = unit_columns(model, may_overwrite=True)
    weights = arrange(weights, factors, lambda k: peak_signs(factors[k]), nonnegative, fixed or {})
    return CPModel.holding(weights, factors, model.axes)


def arrange(
    weights: Array,
    factors: list[Array],
    signs_of: Callable[[int], Array],
    nonnegative: Collection[int],
    fixed: dict[int, Array],
) -> Array:
    """Bring unit `factors`, or any of their rows, to that form in place. It gives the weights."""
    free = [k for k in range(len(factors)) if k not in (*nonnegative, *fixed)]
    for mode in free[1:]:
        signs = signs_of(mode)
        factors[mode] *= signs
        weights = weights * signs
    if free:
        factors[free[0]] *= np.where(weights < 0, -1, 1)
    for mode, given in fixed.items():
        weights = weights / np.einsum("ir,ir->r", factors[mode], given)
        factors[mode] = given
    order = np.arange(len(weights)) if fixed else np.argsort(-np.abs(weights), kind="stable")
    for mode, factor in enumerate(factors):
        factors[mode] = factor.copy() if fixed else tall.take_columns(factor, order)
    return np.abs(weights)[order]


def singular_form(model: CPModel) -> CPModel:
    """The same matrix as its singular value decomposition, which is one of its many CP models.

    All but two modes must have length 1. Components beyond the shorter side get no weight.
    """
    weights, factors = unit_columns(model)
    *_, first, second = np.argsort(model.shape, kind="stable")
    for mode in set(range(len(factors))) - {first, second}:
        weights, factors[mode] = weights * factors[mode][0], np.ones_like(factors[mode])
    left, right = np.linalg.qr(factors[first]), np.linalg.qr(factors[second])
    U, values, Vt = np.linalg.svd(left.R * weights @ right.R.T, full_matrices=False)
    count = len(values)
    factors[first][:, :count], factors[second][:, :count] = left.Q @ U, right.Q @ Vt.T
    return CPModel(np.pad(values, (0, model.rank - count)), factors, model.axes)
