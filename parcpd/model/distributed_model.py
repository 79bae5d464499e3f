"""A model whose factors stay spread over the processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parcpd.base.files import PathLike
from parcpd.base.types import Array, Box, Shape
from parcpd.model.axis import Axis
from parcpd.model.cp_model import CPModel
from parcpd.model.preprocessing import Preprocessing
from parcpd.parallel.grid import Grid
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import require_memory
from parcpd.parallel.spread_rows import SpreadRows, served


class DistributedModel:
    """What `cp` returns with `gather=False`: `factors[k]` has the rows `slices[k]` of factor k.

    Those are the rows of this process's block. The other attributes are as in a `CPModel`.

    Examples
    --------
    >>> model = parcpd.cp(parcpd.distribute(np.ones((4, 3, 2))), 1, gather=False).model
    >>> model.gather()
    CPModel(shape=(4, 3, 2), rank=1)
    """

    def __init__(self, layout: Grid, weights: Array, factors: Sequence[Array]) -> None:
        self.layout, self.weights, self.factors = layout, weights, list(factors)
        self.axes: tuple[Axis, ...] = (Axis(),) * len(factors)
        self.metadata: dict[str, Any] = {}
        self.preprocessing = Preprocessing()
        self.own_options: dict[str, Any] = {}

    @classmethod
    def of(cls, layout: Grid, model: CPModel) -> DistributedModel:
        rows = [layout.rows_of(mode, factor) for mode, factor in enumerate(model.factors)]
        return _described(cls(layout, model.weights, rows), model)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def shape(self) -> Shape:
        """That of the whole tensor."""
        return self.layout.shape

    @property
    def slices(self) -> Box:
        """The rows that this process has of each factor."""
        return self.layout.box

    def __repr__(self) -> str:
        return f"DistributedModel(shape={self.shape}, rank={self.rank})"

    def gather(self) -> CPModel:
        """Collective: the whole model, on every process.

        Examples
        --------
        >>> parcpd.cp(np.ones((4, 3)), 1, gather=False).model.gather().factors[0].shape
        (4, 1)
        """
        with collective(group := self.layout.group):
            require_memory(group, 8 * self.rank * sum(self.shape), "gathering the model")
            return self._with([self.layout.all_rows(*pair) for pair in enumerate(self.factors)])

    def save(self, path: PathLike) -> None:
        """Collective: write the file of `CPModel.save`. Only .mat needs room for a whole factor.

        Examples
        --------
        >>> parcpd.cp(np.ones((4, 3)), 1, gather=False).model.save("model.npz")
        >>> parcpd.load_model("model.npz").shape
        (4, 3)
        """
        with collective(self.layout.group, path=path):
            self.on_root(lambda model: model.save(path))

    def on_root[T](self, write: Callable[[CPModel], T]) -> T:
        # Collective. The model that process 0 gets serves only for saving.
        factors = [SpreadRows(self.layout, {mode: A}) for mode, A in enumerate(self.factors)]
        return served(self.layout.group, factors, lambda: write(self._with(factors)))

    def _with(self, factors: list[Any]) -> CPModel:
        model = CPModel(self.weights, [np.ones((1, self.rank))] * len(factors))
        model.factors = factors
        return _described(model, self)


def _described[Model](model: Model, like: Any) -> Model:
    for name in "axes", "metadata", "preprocessing", "own_options":
        setattr(model, name, getattr(like, name))
    return model
