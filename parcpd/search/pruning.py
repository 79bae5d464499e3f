"""The first start for a large sparse tensor: fit too many components, and keep the best of them.

Such a tensor has far more clusters than the rank, so a fit's quality lies in which ones it takes,
and sweeps seldom trade one for another. Where a few large entries hold most of the norm, the choice
is made on those alone.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sparse.entries import Entries, joined
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.cp_model import CPModel
from parcpd.parallel.group import ALONE
from parcpd.search.candidates import Candidates
from parcpd.search.monitor import Monitor
from parcpd.solve.phases import Momentum
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, feasible_state, model_of
from parcpd.solve.state import Run, State
from parcpd.terms.sparse_terms import SparseLeastSquares

HEAVY_ENTRIES, HEAVY_SHARE = 50_000, 0.5  # of the squared norm
WIDE_SWEEPS, NARROW_SWEEPS = 6, 4
ROUNDS_ON_HEAVY, ROUNDS_ON_ALL = 8, 2
ENTRIES_PER_ROW = 20  # with fewer, twice the components would take more memory than the entries


@dataclass(frozen=True)
class Prune:
    starts: Starts
    effort: float

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        listed = problem.term.observed
        assert isinstance(listed, Listed)
        if given.decided or given.runs or (monitor.paused and given.best):
            return given
        if self.starts.init != "random" or problem.max_sweeps == 0:
            return given
        monitor.progress.begin("choosing among more components")
        if heavy := _heavy_part(listed):
            part, rows = heavy
            small = replace(problem.relaxed, term=SparseLeastSquares(Listed(part)))
            weights, factors = monitor.group.broadcast(
                self._exchanged(small, ROUNDS_ON_HEAVY, monitor)
            )
            whole = [np.zeros((length, problem.rank)) for length in listed.tensor.shape]
            for factor, own, used in zip(whole, factors, rows, strict=True):
                factor[used] = own
            model = CPModel.holding(weights, whole)
        elif listed.tensor.nonzeros > ENTRIES_PER_ROW * sum(listed.tensor.shape):
            model = self._exchanged(problem.relaxed, ROUNDS_ON_ALL, monitor)
        else:
            return given
        run = Run.at(feasible_state(problem, model), "momentum")
        return Candidates(() if monitor.stop else (run,), run)

    def _exchanged(self, problem: Problem, rounds: int, monitor: Monitor) -> CPModel:
        """Each round adds as many random components again, and is kept if it gains."""
        rank, best = problem.rank, None
        for number in range(max(1, round(rounds * self.effort))):
            wide = replace(problem, rank=2 * rank)
            state = Starts(seed=self.starts.seed).state(wide, 2 * number)
            if best:
                pairs = zip(best.factors, state.factors, strict=True)
                factors = tuple(np.hstack([old, new[:, rank:]]) for old, new in pairs)
                state = State(np.pad(best.weights, (0, rank)), factors)
            state = _swept(wide, state, WIDE_SWEEPS)
            kept = _most_needed(wide, state, rank)
            state = State(state.weights[kept], tuple(A.take(kept, axis=1) for A in state.factors))
            state = _swept(problem, state, NARROW_SWEEPS)
            if monitor.group.broadcast(best is None or state.loss < best.loss * (1 - 1e-9)):
                best = state
            monitor.agree()
            if monitor.stop:
                break
        assert best is not None
        return model_of(problem.term, best)


def _swept(problem: Problem, state: State, sweeps: int) -> State:
    for number in range(1, sweeps + 1):
        state = Momentum()(problem, state, number)
    return state.bare()


def _most_needed(problem: Problem, state: State, count: int) -> list[int]:
    """Drop by turns the component whose loss costs least once the others' weights are refitted."""
    layout, kept = problem.term.layout, list(range(problem.rank))
    gram = hadamard([layout.inner(mode, A, A) for mode, A in enumerate(state.factors)])
    overlaps = gram @ state.weights
    while len(kept) > count:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-9 * np.eye(len(kept)))
        del kept[np.argmin((inverse @ overlaps[kept]) ** 2 / inverse.diagonal())]
    return layout.group.broadcast(kept)


def _heavy_part(listed: Listed) -> tuple[SparseTensor, list[Array]] | None:
    """Collective: the largest entries on each process alone, and the rows that they touch."""
    tensor, group = listed.tensor, listed.layout.group
    sizes = np.abs(tensor.listed.values)
    if first := max(0, len(sizes) - HEAVY_ENTRIES - 1):
        sizes.partition(first)
    largest = np.sort(np.concatenate(group.all_gather(sizes[first:])))[-HEAVY_ENTRIES - 1 :]
    share = np.sum(np.square(largest[largest > largest[0]].astype(float) / listed.norm))
    if tensor.nonzeros < 4 * HEAVY_ENTRIES or share < HEAVY_SHARE:
        return None
    own = tensor.own_entries(np.flatnonzero(np.abs(tensor.listed.values) > largest[0]))
    indices, values = joined(group.all_gather(own))
    rows, places = zip(*(np.unique(c, return_inverse=True) for c in indices), strict=True)
    return SparseTensor(ALONE, Entries(places, values), tuple(map(len, rows)), "zero"), list(rows)
