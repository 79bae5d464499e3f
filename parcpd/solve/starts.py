"""Starting points. They depend on the seed and the start's index, never on the grid."""

from __future__ import annotations

import numpy as np

from parcpd.model import CPModel, peak_signs, unit_columns
from parcpd.solve.state import State
from parcpd.tensor.subspace import leading_vectors
from parcpd.tensor.target import Target


def starting_state(target: Target, rank: int, init: str | CPModel, seed: int, index: int) -> State:
    """Start 0 is `init`; any others are random."""
    shape = target.layout.shape
    if isinstance(init, CPModel) and index == 0:
        return state_of(target, init)
    rng = np.random.default_rng([seed, index])
    factors = [rng.random((length, rank)) for length in shape]
    if init == "svd" and index == 0:
        for mode, factor in enumerate(factors):
            vectors = leading_vectors(target, mode, rank, rng)
            factor[:, : vectors.shape[1]] = vectors * peak_signs(vectors)
    factors = unit_columns(CPModel(None, factors))[1]
    return State(np.full(rank, 1 / rank), target.layout.own_rows(factors))


def state_of(target: Target, model: CPModel) -> State:
    weights, factors = unit_columns(model)
    factors[0] *= np.where(weights < 0, -1, 1)
    return State(np.abs(weights) / target.norm, target.layout.own_rows(factors))


def model_of(target: Target, state: State) -> CPModel:
    """The whole model, identical on every process."""
    layout = target.layout
    factors = [layout.all_rows(mode, rows) for mode, rows in enumerate(state.factors)]
    weights = layout.group.broadcast(state.weights) * target.norm
    return CPModel(weights, factors, target.tensor.axes)
