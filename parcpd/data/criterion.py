"""A loss and the entries' weights, measured on a tensor so that they act like a relative error.

Near its least point a loss is the parabola k (x - m)^2 / 2. So with k the usual curvature, times
the mean weight, twice the excess over k stands for a squared residual. Its sum over `norm`^2 is the
squared *misfit*, which for plain least squares is the relative error. Stopping rules and penalties
then need to know nothing of the loss.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import rows_in
from parcpd.base.types import Array, Box
from parcpd.data.observed import Observed, Piece
from parcpd.data.sample import Sample
from parcpd.kernels.dense.loss_pass import LossPass, Read
from parcpd.kernels.dense.reconstruct import Matricised
from parcpd.kernels.entry_losses import EntryLoss
from parcpd.kernels.own_loss import OwnLoss
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns
from parcpd.parallel.group import Group

# For residuals only, of the typical entry: a held-out count at a rate of 0 would outweigh all else.
LEAST_PREDICTION = 1e-6

_measured: WeakKeyDictionary[Observed, Criterion] = WeakKeyDictionary()


class Criterion:
    """Making it is collective, and refuses data outside the loss's domain.

    The passes see the data in `unit`s, so that nothing overflows.
    """

    def __init__(self, observed: Observed) -> None:
        self.observed, self.loss, self.group = proxy(observed), observed.loss, observed.layout.group
        loss, root_count = self.loss, math.sqrt(observed.count)
        self.unit = 1.0 if loss.degree is None else observed.norm / root_count or 1.0
        self._prepare_passes()
        weight, total, self.least = self._sums()
        self.baseline, self.curvature = self._baseline(total / weight)
        ones = [np.ones((length, 1)) for length in observed.layout.block_shape]
        self.of_baseline = self.totals(np.array([self.baseline * self.unit]), ones)[0]
        self.stiffness = self.curvature * weight / observed.count
        # Under a link, the model's entries have another size than the data's.
        linked = math.sqrt(2 * self.of_baseline / self.stiffness)
        self.norm = (linked if loss.degree is None else observed.norm) or root_count
        self.full_scale = self.stiffness * (self.norm / self.unit) ** 2
        # A product overflows to infinity, where a power would raise.
        self._to_units = math.prod([self.unit] * (loss.degree or 0))
        known = loss.of_constant(total / weight * self.unit, self.baseline * self.unit)
        self._offset = (
            self.least if known is None else weight * known - self.of_baseline * self._to_units
        )

    @classmethod
    def of(cls, observed: Observed) -> Criterion:
        if observed not in _measured:
            _measured[observed] = cls(observed)
        return _measured[observed]

    def totals(self, weights: Array, factors: Sequence[Array]) -> tuple[float, float]:
        """Collective: a model's excess in `unit`s, and its relative error."""
        with self.group.sharing_failure():
            own = self.passes.totals(weights / self.unit, factors)
        excess, squares = self.group.sum(own).tolist()
        error = math.sqrt(squares) * (self.unit / (self.observed.norm or self.unit))
        return max(excess - self.least, 0) if excess == excess else math.inf, error

    def misfit(self, excess: float) -> float:
        return math.sqrt(2 * excess / self.full_scale)

    def objective(self, loss: float) -> float:
        """In the data's units, from the root of the squared misfit plus the penalties."""
        return self._offset + self.full_scale * loss * loss / 2 * self._to_units

    def ridge_strength(self, ridge: float) -> float:
        """Beside the squared misfit, for a model over `norm`."""
        logs = 2 / self.observed.tensor.ndim * math.log(self.norm) - math.log(self.full_scale)
        return ridge * math.exp(min(logs - (self.loss.degree or 0) * math.log(self.unit), 500))

    def residuals(self, model: CPModel | None) -> Iterator[Piece]:
        """Deviance residuals, whose squares add up to the squared misfit. None is the baseline."""
        loss, weights = self.loss, self.observed.weights
        sizes, factors = unit_columns(model) if model else (np.ones(0), [])
        for piece in self.observed.pieces(1 / self.unit):
            x, m = piece.values, np.full_like(piece.values, self.baseline)
            if model:
                rows = rows_in(factors, piece.box)
                fitted = Matricised(m, sizes / self.unit, rows)
                fitted.view(m)[...] = fitted.left @ fitted.right
            if loss.positive:
                m = np.maximum(m, LEAST_PREDICTION * self.baseline * (x > 0))
            excess = loss.excess(x, m, loss.threshold / self.unit, np) - loss.least(x)
            excess = np.maximum(excess, 0) * (weights.part(piece.window) if weights else 1)
            np.copysign(np.sqrt(2 * excess / self.full_scale), x - loss.mean(m, np), out=x)
            x.ravel("K")[piece.gaps] = 0
            yield piece

    def _prepare_passes(self) -> None:
        reader = partial(_reader, self.observed)
        self.passes = LossPass(self.observed.tensor.block, reader, self.loss, 1 / self.unit)

    def _sums(self) -> list[float]:
        """Over the observed entries: the weights, and the weighted data and least losses."""
        observed, loss, sums, faults = self.observed, self.loss, np.zeros(3), []
        with self.group.sharing_failure():
            for window, box, x, gaps in observed.pieces(1 / self.unit):
                flat, weights = x.ravel("K"), np.empty_like(x)
                weights[...] = observed.weights.part(window) if observed.weights else 1
                if loss.domain and (outside := loss.outside(flat)).any():
                    outside[gaps] = False
                    if len(found := np.argwhere(outside.reshape(x.shape, order=observed.order))):
                        index = tuple((found[0] + [span.start for span in box]).tolist())
                        faults.append((index, x[*found[0]] * self.unit))
                        continue
                x, weights = (
                    np.delete(a, gaps) if len(gaps) else a for a in (flat, weights.ravel("K"))
                )
                least = 0 if loss.compiled else weights @ loss.least(x)
                sums += weights.sum(), weights @ x, least
        outside_domain(self.group, loss, faults)
        return self.group.sum(sums).tolist()

    def _baseline(self, mean: float) -> tuple[float, float]:
        if not isinstance(loss := self.loss, OwnLoss):
            return loss.baseline(mean)
        x = Sample.of(self.observed).values
        return self.group.from_root(lambda: loss.baseline_of(x))


def outside_domain(group: Group, loss: EntryLoss, faults: list[tuple[Any, Any]]) -> None:
    """Collective: refuse the first of any process's entries, given as an index and a value."""
    if found := [min(own) for own in group.all_gather(faults) if own]:
        index, value = min(found)
        raise InputError(
            f"the {loss.name} loss takes {loss.domain}, but the entry at index {index} is {value:g}"
        )


def _reader(observed: Observed) -> Read:
    block, weights = observed.block(), observed.weights
    seen = observed.missing.observed() if observed.missing else None

    def read(window: Box, out: Array) -> tuple[Array, bool]:
        if weights and seen is not None:
            np.multiply(weights.part(window), seen[window], out=out)
        elif seen is not None:
            out[...] = seen[window]
        elif weights:
            out[...] = weights.part(window)
        return block.part(window), bool(weights) or seen is not None

    return read


def misfits(observed: Observed, model: CPModel | None) -> Iterator[Piece]:
    """Collective: residuals in the fit's own loss. With no model, they are the data's sizes."""
    if not observed.is_plain:
        return Criterion.of(observed).residuals(model)
    return observed.residuals(model) if model else observed.pieces(1 / observed.norm)
