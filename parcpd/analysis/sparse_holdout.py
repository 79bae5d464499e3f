"""Entries of a sparse tensor that are set aside to test a model on.

Where unlisted entries are zero, gaps would make it dense. So the held-out cells become zeros, which
shrinks the best model by their share, and the model is scaled up again to predict them.
"""

from __future__ import annotations

import numpy as np

from parcpd.analysis.holdout import GROUPS, HOLDOUT_STREAM, LOTS
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.criterion import LEAST_PREDICTION
from parcpd.data.measuring import criterion_of
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_losses import at_zero, of_zeros, over_listed
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns
from parcpd.parallel.sparse_grid import hashed


class SparseHoldout:
    """As `Holdout`."""

    def __init__(self, observed: Listed, seed: int) -> None:
        tensor, self.observed, self.sides = observed.tensor, observed, (1,) * observed.tensor.ndim
        entries = tensor.own_entries()
        lots = (hashed(entries.indices, seed + HOLDOUT_STREAM) >> 32) % LOTS
        self.held, self.groups = entries.chosen(lots < GROUPS), lots[lots < GROUPS].astype(int)
        kept = tensor.with_entries(entries.chosen(lots >= GROUPS), tensor.shape, tensor.axes)
        if not 0 < kept.nonzeros < tensor.nonzeros:
            raise InputError("the tensor has too few nonzero entries to hold a tenth of them out")
        self.trained_on = Listed(kept).judged_by(observed.loss, None)
        criterion = None if observed.is_plain else criterion_of(observed)
        self.unit = criterion.unit if criterion else observed.norm
        self.baseline = criterion.baseline if criterion else 0.0
        ones = [np.ones((length, 1)) for length in tensor.shape]
        self.of_baseline = self._excess(CPModel([self.baseline * self.unit], ones)).sum()

    def shares(self, model: CPModel) -> list[float]:
        if self.observed.has_zeros:
            model = CPModel(model.weights / (1 - GROUPS / LOTS), model.factors)
        shares = np.maximum(self._excess(model), 0) / self.of_baseline
        return self.observed.layout.group.broadcast(shares.tolist())

    def _excess(self, model: CPModel) -> Array:
        """Collective: in each group. Its zeros are given their expected share."""
        observed, (weights, factors) = self.observed, unit_columns(model)
        layout, loss, weights = observed.layout, observed.loss, weights / self.unit
        m = CPModel(weights, factors).at(np.column_stack(self.held.indices))
        m = np.maximum(m, LEAST_PREDICTION * self.baseline) if loss.positive else m
        listed = loss.excess(np.divide(self.held.values, self.unit, dtype=float), m, 0, np)
        sums = layout.group.sum(np.bincount(self.groups, listed, GROUPS).astype(float))
        if not observed.has_zeros:
            return sums
        rows = layout.own_rows(factors)
        counted = over_listed(observed, weights, rows, 1, lambda x, m: at_zero(loss, m).sum())
        unlisted = of_zeros(observed, loss, weights, rows) - layout.group.sum([sum(counted, 0.0)])
        return sums + unlisted / LOTS
