"""Which Tucker cores are worth making, and making them, around any missing entries."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.data.coverage import support
from parcpd.kernels.dense.passes import spare_bytes
from parcpd.model.cp_model import CPModel
from parcpd.parallel.group import Group
from parcpd.search.candidates import Kind
from parcpd.search.policy import POLICY
from parcpd.solve.footprint import Footprint
from parcpd.solve.phases import als_sweep
from parcpd.solve.problem import Problem
from parcpd.solve.starts import model_of
from parcpd.solve.state import State
from parcpd.terms.incomplete import RowWise
from parcpd.terms.least_squares import LeastSquares, dense_sweep_work
from parcpd.terms.tucker import Tucker, compress, pass_modes, shrinkage

CORE_ENTRIES = 1 << 22  # every process holds the core, and some copies of it: 34 MB each
SKETCH_STREAM = 1 << 30  # apart from the streams of the starts


@dataclass(frozen=True)
class Imputation:
    """A model of the tensor over its norm, for the missing entries to take, and its error."""

    model: CPModel
    error: float


def core_sides(shape: Shape, rank: int, kind: Kind) -> Shape:
    """A tight core holds a tensor of that rank. A wide one has room for the choice among more."""
    side = max(2 * rank + 8, rank + 16) if kind is Kind.WIDE else rank + 2
    sides = [min(length, side) for length in shape]
    pairs = zip(sides, shape, strict=True)
    return tuple(min(n, math.prod(sides) // n) if n < length else n for n, length in pairs)


def pays(problem: Problem, kind: Kind, group: Group) -> bool:
    """Collective. `group` is the whole fit's, even where each process has its own term."""
    term, rank, shape = problem.term, problem.rank, problem.term.tensor.shape
    if term.tensor.storage == "sparse":
        return False
    sides, size = core_sides(shape, rank, kind), math.prod(shape) * term.tensor.dtype.itemsize
    shrunk = size / min(shrinkage(shape, sides, modes) for modes in pass_modes(shape, sides))
    if shrunk == size or shrunk > spare_bytes(size, rank) or math.prod(sides) > CORE_ENTRIES:
        return False
    if POLICY.cheaper * dense_sweep_work(sides, rank) > max(
        term.sweep_work(rank), dense_sweep_work(shape, rank)
    ):
        return False
    # A pass's result and its products; and the sweeps that vet an imputation.
    needs = {"other_work": 2 * shrunk / term.layout.group.size}
    may_vet = _is_clustered(term) or bool(term.missing and rank <= POLICY.vetted_rank)
    needs["row_systems"] = isinstance(term, RowWise) or may_vet
    footprint = Footprint.of(term.observed, rank, searches=True, spectral=True, **needs)
    return footprint.has_room(group, term.layout.dims)


def compressed(
    problem: Problem, kind: Kind, seed: int, known: list[Array] | None, imputed: Imputation | None
) -> Tucker:
    """Collective. The bases begin from the `known` directions in each mode.

    With Y the imputed model and F the tensor that it fills, scattered gaps hide a known share f of
    X - Y. So (F - f Y) / (1 - f) stands for X, and has no bias toward Y.
    """
    term, rng = problem.term, np.random.default_rng([seed, SKETCH_STREAM])
    sides = core_sides(term.tensor.shape, problem.rank, kind)
    share = term.missing.fraction if term.missing and term.missing.scattered else 0
    model = imputed.model if imputed else None
    term.impute((model.weights, term.layout.own_rows(model.factors)) if model else None)
    thorough = kind is not Kind.WIDE  # whose last directions matter little
    if kind is Kind.SINGULAR:
        known = list(known or ())
        for mode in pass_modes(term.tensor.shape, sides)[0]:
            known[mode] = term.singular_vectors(mode, sides[mode], rng)
    if imputed is None:
        return compress(term, sides, rng, known, None, thorough).of_whole(1 - share)
    weights, factors = imputed.model
    less = CPModel(share * weights, factors) if share else None
    tucker = compress(term, sides, rng, known, less, thorough).of_whole(1 - share)
    # What the core leaves out is what the model leaves out, less what the core adds to the model.
    inside = [basis.T @ factor for basis, factor in zip(tucker.bases, factors, strict=True)]
    added = tucker.core - CPModel(weights, inside).to_array()
    lost = (imputed.error / (1 - share)) ** 2 - float(np.vdot(added, added))
    return replace(tucker, lost=max(lost, 0))


def imputation(problem: Problem, model: CPModel, error: float) -> Imputation:
    """Collective: what to impute, given a core's model and its error on the observed entries.

    Where gaps are clustered, or a component is so narrow that scattered ones can make it up, it may
    fit only what the gaps held, and imputing it would confirm it. So the model takes a row-wise
    sweep, and the components that lie in the gaps are left out.
    """
    # A unit vector spread evenly over n entries has fourth powers that sum to 1 / n.
    widths = 1 / np.prod([(factor**4).sum(axis=0) for factor in model.factors], axis=0).clip(1e-99)
    is_narrow = problem.rank <= POLICY.vetted_rank and widths.min() < POLICY.narrow_entries
    if not (is_narrow or _is_clustered(problem.term)):
        return Imputation(model, error)
    term = row_wise(problem.term)
    start = State(model.weights, term.layout.own_rows(model.factors))
    state = als_sweep(Problem.unconstrained(term, problem.rank, problem.tol, 1), start, 1)
    supported = support(term.missing, state.factors) >= POLICY.supported
    weights = state.weights * supported
    error = state.error if supported.all() else term.error(weights, state.factors)
    return Imputation(CPModel(weights, model_of(term, state).factors), error)


def row_wise(term: LeastSquares) -> RowWise:
    return term if isinstance(term, RowWise) else RowWise(term.observed)


def _is_clustered(term: LeastSquares) -> bool:
    return term.missing is not None and not term.missing.scattered
