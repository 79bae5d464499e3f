"""Starts for a sparse tensor: fit too many components, and keep the best of them.

Such a tensor has far more clusters than the rank, so a fit's quality lies in which ones it takes,
and sweeps seldom trade one for another. Where it can, the choice is made on the largest entries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sparse.heavy_part import HeavyPart, heavy_part
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.kernels.khatri_rao import hadamard
from parcpd.search.candidates import Candidates
from parcpd.search.monitor import Monitor
from parcpd.solve.phases import Momentum
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts
from parcpd.solve.state import Run, State
from parcpd.terms.sparse_terms import ENTRIES_PER_ROW, SparseLeastSquares

HEAVY_ENTRIES = 20_000  # twenty times as many gave no better starts
HEAVY_SHARE = 0.5  # of the squared norm; with less, they mislead a search that can afford them all
ROUNDS = 8  # on the heavy part; with three times as many, starts ended as far apart
ADDED_SHARES = 1, 0.25, 0.5, 0.25  # of the rank, by turns: many find clusters, and few refine them
BRIEF_SWEEPS = 3
BOUND = 1e-3  # on the heavy part, where pairs of components otherwise grow and cancel
BACKGROUND = 3  # scales the random part of a new column; with much less, it keeps to its one entry
ROUNDS_ON_ALL, WIDE_SWEEPS, NARROW_SWEEPS = 2, 6, 4


@dataclass(frozen=True)
class Prune:
    """As a stage, it makes start 0. `heavy` can make the others too."""

    starts: Starts
    effort: float
    heavy: HeavyPart | None

    @classmethod
    def of(cls, tensor: SparseTensor, starts: Starts, effort: float) -> Prune:
        """Collective."""
        heavy = heavy_part(tensor, HEAVY_ENTRIES) if starts.init == "random" else None
        if heavy is None:
            return cls(starts, effort, None)
        holds_most = heavy.tensor.summary.norm >= HEAVY_SHARE**0.5 * tensor.summary.norm
        must_do = _has_long_factors(tensor) and heavy.tensor.nonzeros > HEAVY_ENTRIES / 10
        return cls(starts, effort, heavy if holds_most or must_do else None)

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        if given.decided or given.runs or (monitor.paused and given.best):
            return given
        if self.starts.init != "random" or problem.max_sweeps == 0:
            return given
        monitor.progress.begin("choosing among more components")
        if self.heavy:
            state = self.from_heavy_part(problem, 0)
        elif _has_long_factors(problem.term.tensor):
            return given
        else:
            state = self._from_all(problem, monitor)
        run = Run.at(State(state.weights, state.factors), "momentum")
        return Candidates(() if monitor.stop else (run,), run)

    def from_heavy_part(self, problem: Problem, index: int) -> State:
        """Collective: the start of that index."""
        assert self.heavy is not None
        term, layout, rank = problem.term, problem.term.layout, problem.rank
        small = replace(problem, term=SparseLeastSquares(Listed(self.heavy.tensor)), bound=BOUND)
        rounds = max(1, round(ROUNDS * self.effort))
        rng = np.random.default_rng([self.starts.seed, index])
        best = layout.group.from_root(lambda: _exchanged(small, rounds, rng))
        factors = []
        for mode, (A, rows) in enumerate(zip(best.factors, self.heavy.rows, strict=True)):
            places = np.full(layout.shape[mode], -1)
            places[rows[small.term.layout.box[mode]]] = np.arange(len(A))
            met = np.flatnonzero((places := places[layout.box[mode]]) >= 0)
            factors.append(np.zeros((len(places), rank), term.factor_type(mode, rank)))
            factors[-1][met] = A[places[met]]
        return State(best.weights * small.term.norm / term.norm, tuple(factors))

    def _from_all(self, problem: Problem, monitor: Monitor) -> State:
        """Each round adds as many random components again, and is kept if it gains."""
        rank, best = problem.rank, None
        for number in range(max(1, round(ROUNDS_ON_ALL * self.effort))):
            wide = replace(problem, rank=2 * rank)
            state = Starts(seed=self.starts.seed).state(wide, 2 * number)
            if best:
                state = _widened(best, [A[:, rank:] for A in state.factors])
            state = _pruned(problem, _swept(problem, state, WIDE_SWEEPS), rank)
            best = _better(problem, best, _swept(problem, state, NARROW_SWEEPS))
            monitor.agree()
            if monitor.stop:
                break
        assert best is not None
        return best


def _has_long_factors(tensor: Any) -> bool:
    """Then twice the components would take more memory than the entries do."""
    return tensor.nonzeros <= ENTRIES_PER_ROW * sum(tensor.shape)


def _exchanged(problem: Problem, rounds: int, rng: np.random.Generator) -> State:
    """On one process. Each round adds components where the model is poor, and drops the least."""
    rank, best = problem.rank, None
    for number in range(rounds):
        added = max(1, round(rank * ADDED_SHARES[number % len(ADDED_SHARES)]))
        if best:
            state = _widened(best, _at_residuals(problem, best, added, rng))
        else:
            state = State(np.ones(2 * rank), _at_residuals(problem, None, 2 * rank, rng))
        # By halves, as the need for a component shows only once its rivals have gone.
        for spare in added // 2, added // 4, 0:
            state = _pruned(problem, _swept(problem, state, BRIEF_SWEEPS), rank + spare)
        best = _better(problem, best, _swept(problem, state, BRIEF_SWEEPS))
    assert best is not None
    return best


def _at_residuals(
    problem: Problem, model: State | None, count: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Columns that each begin at one entry. Larger odds for large residuals give less variety."""
    listed = problem.term.observed.tensor.listed  # type: ignore[attr-defined]
    residuals = listed.values.astype(float) / problem.term.norm
    if model:
        residuals -= listed.entries_of(model.weights, model.factors, slice(0, len(residuals)))
    lots = np.sqrt(np.abs(residuals)) / rng.exponential(size=len(residuals))
    chosen = np.resize(np.argsort(-lots)[:count], count)
    columns = [rng.random((n, count)) * BACKGROUND / np.sqrt(n) for n in listed.lengths]
    for A, indices in zip(columns, listed.indices, strict=True):
        A[indices[chosen], np.arange(count)] = 1
    return tuple(columns)


def _widened(state: State, columns: Sequence[Array]) -> State:
    factors = tuple(np.hstack(pair) for pair in zip(state.factors, columns, strict=True))
    return State(np.pad(state.weights, (0, columns[0].shape[1])), factors)


def _swept(problem: Problem, state: State, sweeps: int) -> State:
    problem = replace(problem, rank=len(state.weights), is_surrogate=True)
    for number in range(1, sweeps + 1):
        state = Momentum()(problem, state, number)
    return state.bare()


def _pruned(problem: Problem, state: State, count: int) -> State:
    """Drop by turns the component whose loss costs least once the others' weights are refitted."""
    layout, kept = problem.term.layout, list(range(len(state.weights)))
    gram = hadamard([layout.inner(mode, A, A) for mode, A in enumerate(state.factors)])
    overlaps = gram @ state.weights
    while len(kept) > count:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-9 * np.eye(len(kept)))
        del kept[np.argmin((inverse @ overlaps[kept]) ** 2 / inverse.diagonal())]
    kept = layout.group.broadcast(kept)
    return State(state.weights[kept], tuple(A.take(kept, axis=1) for A in state.factors))


def _better(problem: Problem, best: State | None, other: State) -> State:
    gains = best is None or problem.objective(other) < problem.objective(best) * (1 - 1e-9)
    return other if problem.term.layout.group.broadcast(gains) or best is None else best
