"""How alike two models are, and putting one's components in the order of the other's."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.alignment import reordered, require_aligned
from parcpd.model.axis import mode_numbers
from parcpd.model.cp_model import CPModel, as_model
from parcpd.model.normal_form import unit_columns


class Pairing(NamedTuple):
    """Component `first[i]` of one model goes with `second[i]` of the other."""

    first: Array
    second: Array
    scores: Array
    cosines: dict[int, Array]  # of the pairs' columns, in each mode that was compared


def factor_match_score(a: Any, b: Any, weights: bool = True, skip_modes: Any = ()) -> float:
    """How alike two models are: from 0 to 1, for the same components in any order and signs.

    A pair of components scores the product of their columns' absolute cosines, times the smaller
    of their weights over the larger. The result is the mean over the best pairing. Where the ranks
    differ, the larger model's spare components are left out. Not collective.

    Parameters
    ----------
    a, b : CPModel, Result, (weights, factors), or a model of TensorLy or pyttb
        Of one shape. Where both name their indices, the rows are matched by those names.
    weights : bool, default True
        False leaves out the ratio of the weights.
    skip_modes : sequence of int or str
        Modes to leave out, which may differ in length. With any, the weights are left out too.

    Examples
    --------
    >>> factors = [np.eye(2)] * 3
    >>> parcpd.factor_match_score(([1, 1], factors), ([1, 2], factors))
    0.75
    >>> parcpd.factor_match_score(([1, 1], factors), ([1, 2], factors), weights=False)
    1.0
    """
    if not isinstance(weights, Integral | np.bool_):
        raise InputError(f"weights must be True or False; got {weights!r:.60}")
    first, second, skipped = _comparable(a, b, skip_modes)
    return min(1.0, float(paired(first, second, skipped, bool(weights)).scores.mean()))


def align(model: Any, reference: Any, skip_modes: Any = ()) -> CPModel:
    """The same tensor as `model`, with its components in the order and signs of `reference`'s.

    Signs change in pairs. Where one column must stay opposed, it is in a skipped mode or else the
    one least like the reference's. Spare components come last. Not collective.

    Parameters
    ----------
    model, reference : CPModel, Result, (weights, factors), or a model of TensorLy or pyttb
        Of one shape.
    skip_modes : sequence of int or str
        Modes to leave out of the comparison, which may differ in length.

    Examples
    --------
    >>> parcpd.align(([1, 2], [np.eye(2)[::-1]] * 3), (None, [np.eye(2)] * 3)).weights.tolist()
    [2.0, 1.0]
    """
    model, reference, skipped = _comparable(model, reference, skip_modes)
    return aligned(model, paired(reference, model, skipped), skipped)


def paired(a: CPModel, b: CPModel, skipped: tuple[int, ...], weights: bool = False) -> Pairing:
    from scipy.optimize import linear_sum_assignment

    (u, left), (v, right) = unit_columns(a), unit_columns(b)
    cosines = {k: left[k].T @ right[k] for k in range(len(left)) if k not in skipped}
    scores = np.abs(hadamard(list(cosines.values())))
    if weights and not skipped:
        low, high = np.minimum.outer(abs(u), abs(v)), np.maximum.outer(abs(u), abs(v))
        scores *= np.divide(low, high, out=np.ones_like(low), where=high > 0)
    pairs = linear_sum_assignment(scores, maximize=True)
    return Pairing(
        pairs[0], pairs[1], scores[pairs], {k: matrix[pairs] for k, matrix in cosines.items()}
    )


def aligned(model: CPModel, pairing: Pairing, skipped: tuple[int, ...]) -> CPModel:
    """`model` is the second of those that were paired."""
    order = [*pairing.second, *(r for r in range(model.rank) if r not in pairing.second)]
    signs, likeness = np.ones((2, len(model.shape), model.rank))
    likeness[list(skipped)] = -1
    for mode, cosines in pairing.cosines.items():
        signs[mode, : len(cosines)] = np.where(cosines < 0, -1, 1)
        likeness[mode, : len(cosines)] = np.abs(cosines)
    signs[likeness.argmin(axis=0), range(model.rank)] *= signs.prod(axis=0)
    factors = [factor[:, order] * row for factor, row in zip(model.factors, signs, strict=True)]
    # What a validation found is listed by component, in the old order.
    metadata = {key: value for key, value in model.metadata.items() if key != "validation"}
    return model.changed(weights=model.weights[order], factors=factors, metadata=metadata)


def _comparable(a: Any, b: Any, skip_modes: Any) -> tuple[CPModel, CPModel, tuple[int, ...]]:
    """The second takes the order of the first's indices."""
    first, second = as_model(a), as_model(b)
    named = first.axes if any(axis.name for axis in first.axes) else second.axes
    skipped = mode_numbers(named, skip_modes, "skip_modes")
    modes = [mode for mode in range(len(first.shape)) if mode not in skipped]
    if not modes:
        raise InputError("skip_modes leaves no mode to compare")
    if len(first.shape) != len(second.shape) or any(
        first.shape[k] != second.shape[k] for k in modes
    ):
        shapes = shape_text(first.shape), shape_text(second.shape)
        raise InputError(
            "the models have the shapes {} and {}; skip_modes leaves modes out".format(*shapes)
        )
    second = reordered(second, first.axes)
    require_aligned("one model", second.axes, first.axes, modes, "the other")
    return first, second, skipped
