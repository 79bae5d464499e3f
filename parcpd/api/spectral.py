"""Singular vectors and spectral diagonalisation: the fixed points of AMDM."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from parcpd.api.weighting import observed_of
from parcpd.base.checks import whole_number
from parcpd.base.errors import InputError, NoFixedPoint
from parcpd.base.types import Array
from parcpd.data.observed import require_complete
from parcpd.io.objects import tensor_of
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import canonical
from parcpd.parallel.guard import collective
from parcpd.solve import methods
from parcpd.solve.driver import drive
from parcpd.solve.metrics import CUTOFF
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, model_of
from parcpd.solve.state import Run
from parcpd.terms.least_squares import LeastSquares

STARTS = 4
TOL = 1e-11
RESIDUAL = {"float64": 1e-7, "float32": 1e-3}


def singular_vectors(X: Any, seed: int = 0, max_sweeps: int = 10000) -> tuple[float, list[Array]]:
    """A singular value of X and its unit vectors, one per mode.

    X contracted with all the vectors but one is the value times that one.

    Parameters
    ----------
    X : Tensor or array_like
        With no missing entries.
    seed : int
        Where the search begins. A tensor has many singular values; a matrix gives its largest.
    max_sweeps : int
        For each of four starts. `NoFixedPoint` is raised if none settles.

    Examples
    --------
    >>> round(parcpd.singular_vectors(np.diag([3.0, 1.0]))[0], 9)
    3.0
    """
    weights, factors = _fixed_point(X, 1, seed, max_sweeps)
    return float(weights[0]), [factor[:, 0] for factor in factors]


def diagonalize(X: Any, rank: int, seed: int = 0, max_sweeps: int = 2000) -> list[Array]:
    """One matrix D_k per mode, with `rank` columns, that spectrally diagonalises X.

    P = X multiplied by D_k.T in each mode has P[i, j, j] = P[j, i, j] = P[j, j, i] = (i == j), and
    likewise at any order.

    Parameters
    ----------
    X : Tensor or array_like
        With no missing entries.
    rank : int
        At most the shortest mode's length.
    seed : int
        Where the search begins.
    max_sweeps : int
        For each of four starts. `NoFixedPoint` is raised if none settles.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((9, 8, 7), rank=2, noise=0.1)
    >>> D = parcpd.diagonalize(X, 2)
    >>> np.allclose(D[0].T @ parcpd.mttkrp(X, D, 0), np.eye(2))
    True
    """
    weights, factors = _fixed_point(X, rank, seed, max_sweeps)
    return [np.linalg.pinv(factor).T / weights ** (1 / len(factors)) for factor in factors]


def _fixed_point(X: Any, rank: int, seed: int, max_sweeps: int) -> CPModel:
    tensor = tensor_of(X)
    with collective(tensor.layout.group, X=tensor, rank=rank, seed=seed, max_sweeps=max_sweeps):
        rank, starts = whole_number("rank", rank, 1), Starts(seed=whole_number("seed", seed, 0))
        max_sweeps = whole_number("max_sweeps", max_sweeps, 1)
        if rank > min(tensor.shape):
            raise InputError(f"rank {rank} exceeds the shortest mode's length, {min(tensor.shape)}")
        require_complete(tensor, "singular vectors and diagonalisation")
        observed = observed_of(tensor, None, GAUSSIAN, None)
        observed.require_signal()
        term = LeastSquares(observed)
        problem = Problem.unconstrained(term, rank, TOL, max_sweeps)
        least, exact = math.inf, False
        for index in range(STARTS):
            run = drive(problem, methods.amdm(rank), Run.at(starts.state(problem, index), "amdm"))
            model = canonical(model_of(term, run.state))
            least = min(least, _residual(term, model))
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


def _residual(term: LeastSquares, model: CPModel) -> float:
    """How far the MTTKRPs of the dual factors are from the factors."""
    layout = term.layout
    cutoff = CUTOFF[term.tree.dtype.name]
    weights = model.weights / term.norm
    full_rank = all(np.linalg.cond(factor) * cutoff < 1 for factor in model.factors)
    if not layout.group.broadcast(full_rank and weights.min() > 1e3 * term.eps):
        return math.inf
    duals = [np.linalg.pinv(factor).T for factor in model.factors]
    own = layout.own_rows(duals)
    worst = 0.0
    for mode, factor in enumerate(model.factors):
        image = layout.all_rows(mode, layout.allgather_rows(mode, term.mttkrp(mode, own)))
        difference = image / weights - factor
        worst = max(worst, np.abs(difference).max(), np.abs(duals[mode].T @ difference).max())
    return layout.group.broadcast(float(worst))
