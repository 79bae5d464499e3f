"""A model's loss on a sparse tensor, from the listed entries and the factors alone.

Where unlisted entries are zero, the sum over all entries is that for a tensor of zeros, which the
factors give, with a correction at each listed entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parcpd.base.types import Array
from parcpd.data.criterion import Criterion, outside_domain
from parcpd.data.sparse.listed import Listed, slice_totals
from parcpd.kernels import tall
from parcpd.kernels.entry_losses import GAUSSIAN, EntryLoss
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.sparse.sparse_tree import SparseTree
from parcpd.kernels.workers import in_parts
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns

RUN_ENTRIES = 1 << 16  # whose values in a model are held at once
CANCELLED = 1e-9  # a squared error below it has lost most of its digits in float64


def over_listed(
    listed: Listed,
    weights: Array,
    factors: Sequence[Array],
    scale: float,
    measure: Callable[[Array, Array], Any],
) -> list[Any]:
    """`measure(x, m)` for runs of this process's entries. x is the data times `scale`."""
    entries = listed.tensor.listed
    factors = [np.ascontiguousarray(factor) for factor in factors]

    def of_part(part: slice) -> list[Any]:
        starts = range(part.start, part.stop, RUN_ENTRIES)
        spans = (slice(start, min(start + RUN_ENTRIES, part.stop)) for start in starts)
        return [
            measure(
                np.multiply(entries.values[s], scale, dtype=float),
                entries.entries_of(weights, factors, s),
            )
            for s in spans
        ]

    parts = in_parts(of_part, len(entries.values), 16 * len(entries.values), RUN_ENTRIES)
    return [result for part in parts for result in part]


def corrected(listed: Listed, loss: EntryLoss, x: Array, m: Array) -> Array:
    """The excess at listed entries, less what `of_zeros` has counted for them."""
    excess = loss.excess(x, m, 0, np)
    return excess - at_zero(loss, m) if listed.has_zeros else excess


def at_zero(loss: EntryLoss, m: Array) -> Array:
    return m * m / 2 if loss == GAUSSIAN else m


def of_zeros(listed: Listed, loss: EntryLoss, weights: Array, factors: Sequence[Array]) -> float:
    """Collective: a model's excess on a tensor of zeros, if that is what the unlisted are."""
    if not listed.has_zeros:
        return 0.0
    if loss == GAUSSIAN:
        grams = [listed.layout.inner(mode, A, A) for mode, A in enumerate(factors)]
        return float(weights @ hadamard(grams) @ weights) / 2
    return float(hadamard(column_sums(listed, factors)) @ weights)


def column_sums(listed: Listed, factors: Sequence[Array]) -> list[Array]:
    shares = [listed.layout.share_of(mode, A) for mode, A in enumerate(factors)]
    return list(listed.layout.group.sum([np.ones(len(A)) @ A for A in shares]))


def relative_error(
    listed: Listed, weights: Array, factors: Sequence[Array], tree: SparseTree
) -> float:
    """Collective. The model is over the tensor's norm, as are the MTTKRPs of the `tree`."""
    group, scale = listed.layout.group, 1 / (listed.norm or 1)
    if listed.has_zeros:  # several times faster than a visit to each entry
        mode = int(np.argmin(listed.tensor.shape))
        inner = tall.column_products(tree.mttkrp(mode, factors), factors[mode]) @ weights
        parts = [float(listed.norm > 0) / (2 * group.size) - inner]
    else:
        parts = over_listed(
            listed, weights, factors, scale, lambda x, m: corrected(listed, GAUSSIAN, x, m).sum()
        )
    squares = 2 * (group.sum([sum(parts, 0.0)])[0] + of_zeros(listed, GAUSSIAN, weights, factors))
    squares = group.broadcast(squares)
    if listed.has_zeros and squares < CANCELLED:
        squares = _extended_squares(listed, weights, factors)
    return math.sqrt(max(squares, 0))


def _extended_squares(listed: Listed, weights: Array, factors: Sequence[Array]) -> float:
    """The same in long double, which on x86 resolves errors down to about 1e-9."""
    entries, layout, total = listed.tensor.listed, listed.layout, np.longdouble(0)
    factors = [A.astype(np.longdouble) for A in factors]
    for start in range(0, len(entries.values), RUN_ENTRIES):
        span = slice(start, start + RUN_ENTRIES)
        m = hadamard([A[i[span]] for A, i in zip(factors, entries.indices, strict=True)]) @ weights
        x = entries.values[span].astype(np.longdouble) / (listed.norm or 1)
        total += (x * (x - 2 * m)).sum()
    shares = [layout.share_of(mode, A) for mode, A in enumerate(factors)]
    totals, grams = zip(*layout.group.all_gather((total, [A.T @ A for A in shares])), strict=True)
    return float(np.sum(totals) + weights @ hadamard(list(np.sum(grams, axis=0))) @ weights)


class ListedCriterion(Criterion):
    observed: Listed

    def totals(self, weights: Array, factors: Sequence[Array]) -> tuple[float, float]:
        listed, losses, weights = self.observed, (self.loss, GAUSSIAN), weights / self.unit

        def measure(x: Array, m: Array) -> list[float]:
            return [corrected(listed, loss, x, m).sum() for loss in losses]

        own = np.sum([[0, 0], *over_listed(listed, weights, factors, 1 / self.unit, measure)], 0)
        sums = self.group.sum(own * 1.0) + [
            of_zeros(listed, loss, weights, factors) for loss in losses
        ]
        excess, squares = self.group.broadcast(np.maximum(sums, 0).tolist())
        return excess, math.sqrt(2 * squares) * (self.unit / (listed.norm or self.unit))

    def _prepare_passes(self) -> None:
        pass

    def _sums(self) -> list[float]:
        tensor = self.observed.tensor
        faults = []
        if (outside := self.loss.outside(tensor.listed.values)).any():
            indices, values = tensor.entries()
            faults = [min(zip(map(tuple, indices[outside].tolist()), values[outside], strict=True))]
        outside_domain(self.group, self.loss, faults)
        total = self.group.sum([tensor.listed.values.sum(dtype=float) / self.unit])[0]
        return [float(self.observed.count), float(total), 0.0]


def slice_misfits(listed: Listed, model: CPModel | None) -> list[Array]:
    """Collective: each slice's part of the squared misfit. None is the baseline."""
    loss, layout, unit, full_scale, baseline = listed.loss, listed.layout, listed.norm, 1.0, 0.0
    if not listed.is_plain:
        criterion = ListedCriterion.of(listed)
        unit, full_scale, baseline = criterion.unit, criterion.full_scale, criterion.baseline
    constant = CPModel([baseline * unit], [np.ones((length, 1)) for length in layout.shape])
    weights, factors = unit_columns(model or constant)
    weights = weights / unit
    parts = over_listed(
        listed,
        weights,
        layout.own_rows(factors),
        1 / unit,
        lambda x, m: corrected(listed, loss, x, m),
    )
    totals = slice_totals(listed.tensor, np.concatenate([np.zeros(0), *parts]))
    moments = [A.T @ A if loss == GAUSSIAN else A.sum(axis=0) for A in factors]
    for mode, A in enumerate(factors if listed.has_zeros else ()):
        others, rows = hadamard(moments[:mode] + moments[mode + 1 :]), A * weights
        totals[mode] += np.vecdot(rows @ others, rows) / 2 if loss == GAUSSIAN else rows @ others
    return [2 * np.maximum(total, 0) / full_scale for total in totals]
