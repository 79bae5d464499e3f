"""Matching the indices of a model or a mask to the data's, where both files name them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from parcpd.errors import InputError
from parcpd.model import Array, Axis, CPModel

ROUNDING = 1.2e-7  # of an axis's largest value, as when it went through float32


def reordered(model: CPModel, axes: Sequence[Axis]) -> CPModel:
    """The model with its rows in the order of `axes`, in each mode that has the same indices."""
    factors, new_axes = list(model.factors), list(model.axes)
    for mode, (own, wanted) in enumerate(zip(model.axes, axes, strict=True)):
        if (order := _permutation(own, wanted)) is not None:
            factors[mode], new_axes[mode] = factors[mode][order], wanted
    return CPModel(model.weights, factors, new_axes, model.metadata)


def require_aligned(
    what: str, axes: Sequence[Axis], data: Sequence[Axis], modes: Iterable[int] | None = None
) -> None:
    """Refuse a mode or an index that the data has in another place. Unrelated names may differ."""
    names = [axis.name for axis in data]
    for mode in range(len(data)) if modes is None else modes:
        own, theirs = axes[mode], data[mode]
        if own.name and own.name != theirs.name and own.name in names:
            raise InputError(
                f"{own.name!r} is mode {mode} of {what}, but mode {names.index(own.name)} "
                "of the data; put the modes in one order"
            )
        labels = set(theirs.labels or ())
        pairs = zip(own.labels or (), theirs.labels or (), strict=False)
        if any(a != b and a in labels for a, b in pairs) or _permutation(own, theirs) is not None:
            raise InputError(
                f"{what} and the data have the indices of mode {mode} in different orders"
            )


def _permutation(own: Axis, wanted: Axis) -> Array | None:
    """What takes one order of the same distinct indices to the other. None if there is no need."""
    by_label = own.labels and wanted.labels
    a, b = (np.array((axis.labels if by_label else axis.values) or []) for axis in (own, wanted))
    if not 1 < len(a) == len(b) == len(np.unique(a)):
        return None
    order = np.argsort(a)[np.argsort(np.argsort(b))]
    same = a[order] == b if by_label else np.abs(a[order] - b) <= ROUNDING * np.abs(b).max()
    return order if same.all() and (np.diff(order) != 1).any() else None
