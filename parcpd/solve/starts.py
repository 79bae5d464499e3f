"""Starting points. They depend on the seed and the start's index, never on the grid."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sample import Sample
from parcpd.kernels.entry_losses import GAUSSIAN, HuberLoss
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import TIE, unit_columns
from parcpd.parallel.grid import Grid
from parcpd.parallel.long_rows import column_signs, drawn_rows
from parcpd.solve.phases import als_sweep
from parcpd.solve.problem import Problem
from parcpd.solve.state import State
from parcpd.solve.sweep import assessed, normalise
from parcpd.terms.least_squares import LeastSquares

LEADING_SWEEPS = 6  # each leaves the missing share of the imputation's error, at most 15%
NEGLIGIBLE_WEIGHT = 1e-8
LIFT = 0.01  # of a unit column's typical entry


@dataclass(frozen=True)
class Starts:
    """Start 0 is `init`. The others are random, Gaussian and uniform by turns."""

    init: str | CPModel = "random"
    seed: int = 0
    count: int | None = None  # None leaves it to the search

    @property
    def given(self) -> bool:
        return isinstance(self.init, CPModel)

    def state(
        self, problem: Problem, index: int, singular: bool = False, leading: State | None = None
    ) -> State:
        """With `singular`, it is the leading singular vectors whatever `init` is.

        A `leading` component becomes the first, and is at first all that the gaps take.
        """
        term, rank, init = problem.term, problem.rank, self.init
        if isinstance(init, CPModel) and index == 0 and init.shape == term.layout.shape:
            state = feasible_state(problem, init)
            return usable(problem, state)
        rng = np.random.default_rng([self.seed, index])
        draw = rng.standard_normal if index % 2 else rng.random
        layout = term.layout
        # A term puts another mode first if its factor is too long to be drawn for nothing.
        unread = problem.forgotten_mode if term.first_mode else None
        factors = [
            np.ones((rows, rank), term.factor_type(k, rank))
            if k == unread
            else drawn_rows(layout, k, rank, draw)
            for k, rows in enumerate(layout.block_shape)
        ]
        for mode, penalty in enumerate(problem.penalties):
            if isinstance(init, CPModel) and penalty.fixed:
                factors[mode] = layout.rows_of(mode, unit_columns(init)[1][mode])
            elif not penalty.signed:
                np.abs(factors[mode], out=factors[mode])
        if singular or (isinstance(init, str) and init == "svd" and index == 0):
            term.impute((leading.weights, leading.factors) if leading else None)
            # A sweep begins by solving for the first factor, so the entries need no sort for it.
            skipped = problem.modes[0] if term.tensor.storage == "sparse" else None
            for mode, factor in enumerate(factors):
                if mode == skipped:
                    continue
                vectors = term.singular_vectors(mode, rank, rng)
                factor[:, : vectors.shape[1]] = vectors * column_signs(layout, mode, vectors, TIE)
        if leading is None:
            even = _even_columns(problem, factors)
            size = 1.0
            if isinstance(term.observed.loss, HuberLoss):  # a start as large as outliers finds them
                size = (
                    Sample.of(term.observed).typical_size * math.sqrt(term.tensor.size) / term.norm
                )
            return State(np.full(rank, size / rank), even)
        _, factors = _unit_rows(layout, np.ones(rank), factors)
        for factor, column in zip(factors, leading.factors, strict=True):
            factor[:, :1] = column
        first = layout.group.broadcast(leading.weights)
        return feasible_rows(
            problem, first * np.where(np.arange(rank), NEGLIGIBLE_WEIGHT, 1), factors
        )


def _even_columns(problem: Problem, factors: list[Array]) -> tuple[Array, ...]:
    """With unit columns that meet the constraints. It uses `factors` up."""
    if problem.is_constrained or problem.term.missing:
        return feasible_rows(problem, np.ones(problem.rank), factors).factors
    return tuple(_unit_rows(problem.term.layout, np.ones(problem.rank), factors)[1])


def _unit_rows(layout: Grid, weights: Array, factors: list[Array]) -> tuple[Array, list[Array]]:
    """Collective: `unit_columns` for this process's rows, which it may overwrite."""
    for mode, A in enumerate(factors):
        norms, factors[mode], _ = normalise(layout, mode, A, np.broadcast_to(1.0, A.shape))
        weights = weights * norms
    return weights, factors


def leading_component(problem: Problem) -> State:
    """For gaps to take. With anything else there, uncentred data would show only their pattern."""
    single = Problem.unconstrained(problem.term, 1, 0, LEADING_SWEEPS)
    state = Starts().state(single, 0)
    for number in range(1, LEADING_SWEEPS + 1):
        state = als_sweep(single, state, number)
    return state.bare()


def feasible_state(problem: Problem, model: CPModel) -> State:
    """The state of a whole model, moved to meet the constraints if it does not."""
    term, (weights, factors) = problem.term, unit_columns(model)
    rows = [term.layout.rows_of(mode, factors.pop(0)) for mode in range(len(factors))]
    return feasible_rows(problem, weights / term.norm, rows)


def feasible_rows(problem: Problem, weights: Array, factors: list[Array]) -> State:
    """Collective: the same from this process's rows of a model of X over its norm.

    It uses `factors` up.
    """
    term, layout = problem.term, problem.term.layout

    def projected(mode: int, rows: Array) -> Array:
        penalty = problem.penalties[mode]
        if not penalty.couples_rows:
            return penalty.project(rows)
        return layout.rows_of(mode, penalty.project(layout.all_rows(mode, rows)))

    weights, factors = _unit_rows(layout, weights, factors)
    signed = [mode for mode in problem.modes if problem.penalties[mode].signed]
    for mode in problem.modes:
        if term.missing:
            factors[mode][term.missing.is_empty(mode)[layout.box[mode]]] = 0
        kept = projected(mode, factors[mode])
        if mode not in signed:
            # Each column takes the sign with which the constraint leaves more of it.
            flipped = projected(mode, -factors[mode])
            squares = [layout.inner(mode, A, A).diagonal() for A in (flipped, kept)]
            flip = layout.group.broadcast(squares[0] > squares[1])
            weights, kept = np.where(flip, -weights, weights), np.where(flip, flipped, kept)
        factors[mode] = kept
    if signed:
        factors[signed[0]] *= np.where(weights < 0, -1, 1)
    weights, factors = _unit_rows(layout, np.abs(weights), factors)
    return State(layout.group.broadcast(weights), tuple(factors))


def usable(problem: Problem, state: State) -> State:
    """A model that was made elsewhere, as one from which sweeps can go on."""
    term = problem.term
    if problem.max_sweeps == 0:
        return state
    if term.observed.loss == GAUSSIAN:
        return _in_proportion(problem, state)
    state = assessed(problem, state)
    if not term.observed.loss.positive or state.loss < 1e-6:
        return state
    # From a rate near zero, Newton's steps would only double it.
    lifted = [A.copy() for A in state.factors]
    for mode in problem.modes:
        A = np.maximum(lifted[mode], LIFT / math.sqrt(term.layout.shape[mode]))
        if term.missing:
            A[term.missing.is_empty(mode)[term.layout.box[mode]]] = 0
        lifted[mode] = A
    weights = np.maximum(state.weights, LIFT * state.weights.max())
    other = feasible_rows(problem, weights, lifted)
    return min(state, assessed(problem, other), key=lambda each: each.loss)


def _in_proportion(problem: Problem, state: State) -> State:
    """A given start, rescaled if its size is far from the tensor's.

    Plain sweeps forget the weights, but imputation, L-BFGS and ridge go on from them.
    """
    term, weights = problem.term, state.weights
    grams = [term.layout.inner(mode, A, A) for mode, A in enumerate(state.factors)]
    peak = weights.max() or 1.0
    shares = weights / peak if weights.any() else np.ones_like(weights)
    relative = math.sqrt(max(shares @ hadamard(grams) @ shares, 1e-30))
    size = term.layout.group.broadcast(relative * weights.max())
    if not 1e-2 < size < 1e3 or (size > 2 and term.error(weights, state.factors) > 1):
        weights = shares / (2 * max(relative, 1))
    if problem.is_penalised:  # under a ridge, a weight of zero stays zero
        weights = np.where(weights > 0, weights, weights.max() / 10)
    return State(weights, state.factors)


def model_of(term: LeastSquares, state: State) -> CPModel:
    """The whole model, identical on every process."""
    layout = term.layout
    factors = [layout.all_rows(mode, rows) for mode, rows in enumerate(state.factors)]
    weights = layout.group.broadcast(state.weights) * term.norm
    return CPModel.holding(weights, factors, term.tensor.axes)
