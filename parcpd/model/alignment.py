"""Matching the indices of a model or a mask to the data's, where both name them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.model.axis import ROUNDING, Axis
from parcpd.model.cp_model import CPModel


def reordered(model: CPModel, axes: Sequence[Axis]) -> CPModel:
    """The model with its rows in the order of `axes`, in each mode that has the same indices."""
    for mode, (own, wanted) in enumerate(zip(model.axes, axes, strict=True)):
        if (order := _permutation(own, wanted)) is not None:
            model = model.take(mode, order.tolist())
    return model


def matched(
    model: CPModel,
    axes: Sequence[Axis],
    modes: Iterable[int] | None = None,
    other: str = "the data",
) -> CPModel:
    """The model `reordered`. It is refused if any of `modes` (default: all) still differs."""
    model = reordered(model, axes)
    require_aligned("the model", model.axes, axes, modes, other)
    return model


def require_aligned(
    what: str,
    axes: Sequence[Axis],
    wanted: Sequence[Axis],
    modes: Iterable[int] | None = None,
    other: str = "the data",
) -> None:
    """Refuse a mode in another place, and other indices. Unrelated names of modes may differ."""
    names, modes = [axis.name for axis in wanted], range(len(wanted)) if modes is None else modes
    for mode in (modes := list(modes)):
        if (name := axes[mode].name) and name != names[mode] and name in names:
            raise InputError(
                f"{name!r} is mode {mode} of {what}, but mode {names.index(name)} "
                f"of {other}; put the modes in one order"
            )
    for mode in modes:
        if order_matching(axes[mode], wanted[mode], mode, what, other) is not None:
            raise InputError(
                f"{what} and {other} have the indices of mode {mode} in different orders"
            )


def order_matching(own: Axis, wanted: Axis, mode: int, what: str, other: str) -> Array | None:
    """As `_permutation`, but two axes that name other indices are refused."""
    if (order := _permutation(own, wanted)) is not None:
        return order
    by_label = own.labels and wanted.labels
    a, b = (np.array((axis.labels if by_label else axis.values) or []) for axis in (own, wanted))
    if not by_label and (_only_counts(a) or _only_counts(b)):
        return None
    if len(a) == len(b) > 0 and not (same := _same(a, b)).all():
        index, name = int(same.argmin()), wanted.name or own.name
        raise InputError(
            f"{what} and {other} differ in the {'labels' if by_label else 'values'} of mode {mode}"
            f"{f' ({name})' if name else ''}: at index {index} they have {own.index_name(index)} "
            f"and {wanted.index_name(index)}. To match them by position, give one without labels"
        )
    return None


def _only_counts(values: Array) -> bool:
    return any(np.array_equal(values, np.arange(len(values)) + first) for first in (0, 1))


def _same(a: Array, b: Array) -> Array:
    return a == b if a.dtype.kind == "U" else np.abs(a - b) <= ROUNDING * np.abs(b).max()


def _permutation(own: Axis, wanted: Axis) -> Array | None:
    """The `order` for which own[order] is `wanted`, by their labels or else by their values.

    It is None if they are in one order already, or do not list the same distinct indices.
    """
    by_label = own.labels and wanted.labels
    a, b = (np.array((axis.labels if by_label else axis.values) or []) for axis in (own, wanted))
    if not 1 < len(a) == len(b) == len(np.unique(a)):
        return None
    places = np.argsort(np.argsort(b))  # where each of b would stand if b were sorted
    order = np.argsort(a)[places]
    return order if _same(a[order], b).all() and (np.diff(order) != 1).any() else None
