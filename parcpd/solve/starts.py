"""Starting points. They depend on the seed and the start's index, never on the grid."""

from __future__ import annotations

import math

import numpy as np

from parcpd.kernels.khatri_rao import hadamard
from parcpd.model import CPModel, peak_signs, unit_columns
from parcpd.solve.state import State
from parcpd.solve.sweep import Problem
from parcpd.tensor.subspace import leading_vectors
from parcpd.tensor.target import Target


def starting_state(
    problem: Problem, rank: int, init: str | CPModel, seed: int, index: int
) -> State:
    """Start 0 is `init`. The others are random, Gaussian and uniform by turns."""
    target = problem.target
    rng = np.random.default_rng([seed, index])
    draw = rng.standard_normal if index % 2 else rng.random
    factors = [draw((length, rank)) for length in target.layout.shape]
    for mode in problem.constraints.nonnegative:
        factors[mode] = np.abs(factors[mode])
    if isinstance(init, CPModel):
        if index == 0 and init.shape == target.layout.shape:
            return feasible_state(problem, init)
        for mode in problem.constraints.fixed:
            factors[mode] = init.factors[mode]
    elif init == "svd" and index == 0:
        target.clear()
        for mode, factor in enumerate(factors):
            vectors = leading_vectors(target, mode, rank, rng)
            factor[:, : vectors.shape[1]] = vectors * peak_signs(vectors)
    state = feasible_state(problem, CPModel(None, factors))
    return State(np.full(rank, 1 / rank), state.factors)


def feasible_state(problem: Problem, model: CPModel) -> State:
    """The state of a whole model, moved to meet the constraints if it does not."""
    target, constrained = problem.target, problem.constraints.nonnegative
    weights, factors = unit_columns(model)
    for mode in constrained:
        signs = np.where((factors[mode] ** 3).sum(axis=0) < 0, -1, 1)
        weights = weights * signs
        factors[mode] = np.maximum(factors[mode] * signs, 0)
    if signed := [mode for mode in problem.modes if mode not in constrained]:
        factors[signed[0]] *= np.where(weights < 0, -1, 1)
    if target.unobserved:
        for mode in problem.modes:
            factors[mode][target.unobserved[mode]] = 0
    weights, factors = unit_columns(CPModel(np.abs(weights) / target.norm, factors))
    return State(weights, target.layout.own_rows(factors))


def in_proportion(problem: Problem, state: State) -> State:
    """A given start, rescaled if its size is far from the tensor's.

    Plain sweeps forget the weights, but imputation, L-BFGS and ridge go on from them.
    """
    target, weights = problem.target, state.weights
    grams = [target.layout.inner(mode, A, A) for mode, A in enumerate(state.factors)]
    peak = weights.max() or 1.0
    shares = weights / peak if weights.any() else np.ones_like(weights)
    relative = math.sqrt(max(shares @ hadamard(grams) @ shares, 1e-30))
    size = target.layout.group.broadcast(relative * weights.max())
    if not 1e-2 < size < 1e3 or (size > 2 and target.error(weights, state.factors) > 1):
        weights = shares / (2 * max(relative, 1))
    if problem.constraints.ridge:  # under which a weight of zero stays zero
        weights = np.where(weights > 0, weights, weights.max() / 10)
    return State(weights, state.factors)


def model_of(target: Target, state: State) -> CPModel:
    """The whole model, identical on every process."""
    layout = target.layout
    factors = [layout.all_rows(mode, rows) for mode, rows in enumerate(state.factors)]
    weights = layout.group.broadcast(state.weights) * target.norm
    return CPModel(weights, factors, target.tensor.axes)
