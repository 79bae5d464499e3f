"""A start for completion: the singular vectors, turned toward the components that they span.

The vectors themselves are mixtures, paired by chance across the modes, from which sweeps often end
with two components on one. So the zero-filled tensor is first fitted within their span.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from parcpd.base.types import Array
from parcpd.data.create import as_tensor
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.solve.driver import drive
from parcpd.solve.methods import ALS, Method, damped_amdm
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, feasible_rows
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import after
from parcpd.terms.choice import term_of

MOST_COLUMNS = 1024  # of the core's unfolding, each of which is a column of one MTTKRP
SPARE_NUMBERS = 1 << 22  # at order 3, that MTTKRP takes no more memory than the rows' systems do
AMDM_SWEEPS, ALL_SWEEPS = 8, 12  # with ALS alone, one start in ten stalled
UNCENTRED = 0.5  # of the squared norm


def is_uncentred(listed: Listed) -> bool:
    """Collective: whether the mean would leave only the pattern of gaps in the other vectors."""
    group, tensor = listed.layout.group, listed.tensor
    total = group.sum([tensor.listed.values.sum(dtype=float) / listed.norm])[0]
    return group.broadcast(bool(total**2 > UNCENTRED * tensor.nonzeros))


def from_singular_vectors(starts: Starts, problem: Problem, index: int) -> State:
    """Collective."""
    term, rank, first = problem.term, problem.rank, problem.modes[0]
    state, order = starts.state(problem, index, singular=True), term.tensor.ndim
    width = rank ** (order - 1)
    has_room = order == 3 or width * sum(term.layout.shape) <= SPARE_NUMBERS
    if problem.is_constrained or order < 3 or width > MOST_COLUMNS or not has_room:
        return state
    others = [mode for mode in range(order) if mode != first]
    columns = dict(
        zip(others, np.indices((rank,) * len(others)).reshape(len(others), -1), strict=True)
    )
    wide = [A.take(columns.get(k, []), axis=1) for k, A in enumerate(state.factors)]
    unfolding = term.mttkrp(first, wide)
    gram = term.layout.group.sum(unfolding.T @ unfolding)
    turns = term.layout.group.from_root(lambda: _turns(gram, rank, order, starts, index))
    factors = list(state.factors)
    for mode, turn in zip(others, turns, strict=True):
        factors[mode] = factors[mode] @ turn
    return replace(feasible_rows(problem, state.weights, factors), weights=state.weights)


def _turns(gram: Array, rank: int, order: int, starts: Starts, index: int) -> list[Array]:
    """The factors, but for the first, of the core whose first unfolding has that Gram matrix."""
    squares, vectors = np.linalg.eigh(gram)
    core = (vectors[:, -rank:] * np.sqrt(squares[-rank:].clip(0))).T.reshape((rank,) * order)
    term = term_of(Observed(as_tensor(np.ascontiguousarray(core))))
    problem = Problem.unconstrained(term, rank, 0, ALL_SWEEPS)
    method = Method((damped_amdm(rank, after(AMDM_SWEEPS), then=ALS.name), ALS))
    run = drive(problem, method, Run.at(Starts(seed=starts.seed).state(problem, index), "amdm"))
    return list(run.best.factors[1:])
