"""Singular vectors and spectral diagonalisation: the fixed points of AMDM."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from parcpd.errors import InputError, NoFixedPoint, whole_number
from parcpd.model import Array, CPModel, canonical
from parcpd.parallel.threads import sized_threads
from parcpd.solve import methods
from parcpd.solve.driver import drive
from parcpd.solve.metrics import CUTOFF
from parcpd.solve.starts import model_of, starting_state
from parcpd.solve.state import Run
from parcpd.solve.sweep import Problem
from parcpd.tensor.create import as_tensor
from parcpd.tensor.target import Target, require_complete, require_fittable

STARTS = 4
TOL = 1e-11
RESIDUAL = {"float64": 1e-7, "float32": 1e-3}


def singular_vectors(X: Any, seed: int = 0, max_sweeps: int = 10000) -> tuple[float, list[Array]]:
    """A singular value of X and its unit vectors, one per mode.

    X contracted with all the vectors but one is the value times that one. A tensor has many such
    tuples, and `seed` chooses where the search begins; a matrix gives its largest.
    """
    weights, factors = _fixed_point(X, 1, seed, max_sweeps)
    return float(weights[0]), [factor[:, 0] for factor in factors]


def diagonalize(X: Any, rank: int, seed: int = 0, max_sweeps: int = 2000) -> list[Array]:
    """One matrix D_k per mode, with `rank` columns, that spectrally diagonalises X.

    P = X multiplied by D_k.T in each mode has P[i, j, j] = P[j, i, j] = P[j, j, i] = (i == j), and
    likewise at any order. `NoFixedPoint` is raised if no start settles within `max_sweeps`.
    """
    weights, factors = _fixed_point(X, rank, seed, max_sweeps)
    return [np.linalg.pinv(factor).T / weights ** (1 / len(factors)) for factor in factors]


def _fixed_point(X: Any, rank: int, seed: int, max_sweeps: int) -> CPModel:
    tensor = as_tensor(X)
    group = tensor.layout.group
    with group.sharing_failure():
        rank, seed = whole_number("rank", rank, 1), whole_number("seed", seed, 0)
        max_sweeps = whole_number("max_sweeps", max_sweeps, 1)
        if rank > min(tensor.shape):
            raise InputError(f"rank {rank} exceeds the shortest mode's length, {min(tensor.shape)}")
    group.require_same("rank, seed and max_sweeps", (rank, seed, max_sweeps))
    require_fittable(tensor)
    require_complete(tensor, "singular vectors and diagonalisation")
    with sized_threads(group):
        target = Target(tensor)
        least, exact = math.inf, False
        problem = Problem(target, TOL)
        for index in range(STARTS):
            run = Run.at(starting_state(problem, rank, "random", seed, index))
            drive(problem, methods.amdm(rank), run, max_sweeps)
            model = canonical(model_of(target, run.state))
            least = min(least, _residual(target, model))
            if least < RESIDUAL[tensor.dtype.name]:
                return model
            exact |= run.state.error < RESIDUAL[tensor.dtype.name]
    if exact:
        raise NoFixedPoint(
            f"no fixed point at rank {rank}: the tensor's own rank seems to be lower"
        )
    raise NoFixedPoint(
        f"found no fixed point at rank {rank} in {STARTS} starts of up to {max_sweeps} sweeps "
        f"(the equations were off by {least:.1g}); one need not exist, so try a lower rank"
    )


def _residual(target: Target, model: CPModel) -> float:
    """How far the MTTKRPs of the dual factors are from the factors."""
    layout = target.layout
    cutoff = CUTOFF[target.tree.dtype.name]
    weights = model.weights / target.norm
    full_rank = all(np.linalg.cond(factor) * cutoff < 1 for factor in model.factors)
    if not layout.group.broadcast(full_rank and weights.min() > 1e3 * target.eps):
        return math.inf
    duals = [np.linalg.pinv(factor).T for factor in model.factors]
    own = layout.own_rows(duals)
    worst = 0.0
    for mode, factor in enumerate(model.factors):
        image = layout.all_rows(mode, layout.joined(mode, target.mttkrp(mode, own)))
        difference = image / weights - factor
        worst = max(worst, np.abs(difference).max(), np.abs(duals[mode].T @ difference).max())
    return layout.group.broadcast(float(worst))
