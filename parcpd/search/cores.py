"""Which Tucker cores are worth making, and making them, around any missing entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.data.coverage import support
from parcpd.kernels.dense.passes import spare_bytes
from parcpd.model.cp_model import CPModel
from parcpd.parallel.group import Group
from parcpd.search.candidates import Kind
from parcpd.search.policy import POLICY
from parcpd.solve.footprint import WHOLE_COPIES, Footprint
from parcpd.solve.phases import als_sweep
from parcpd.solve.problem import Problem
from parcpd.solve.state import State
from parcpd.terms.incomplete import RowWise
from parcpd.terms.least_squares import LeastSquares, dense_sweep_work
from parcpd.terms.tucker import Tucker, compress, work_bytes

CORE_ENTRIES = 1 << 22  # every process holds the core, and some copies of it: 34 MB each
SKETCH_STREAM = 1 << 30  # apart from the streams of the starts


@dataclass(frozen=True)
class Imputation:
    """A model of the tensor over its norm, for the missing entries to take, and its error."""

    model: State
    error: float


def core_sides(shape: Shape, rank: int, kind: Kind) -> Shape:
    """A tight core holds a tensor of that rank. A wide one has room for the choice among more."""
    side = max(2 * rank + 8, rank + 16) if kind is Kind.WIDE else rank + 2
    sides = [min(length, side) for length in shape]
    pairs = zip(sides, shape, strict=True)
    return tuple(min(n, math.prod(sides) // n) if n < length else n for n, length in pairs)


def core_bytes(shape: Shape, rank: int, itemsize: int, kind: Kind) -> float:
    """What a pass toward that core leaves, on all processes. 0 if it or the core is too large."""
    sides = core_sides(shape, rank, kind)
    shrunk = work_bytes(shape, sides, itemsize)
    allowed = spare_bytes(math.prod(shape) * itemsize, rank)
    if sum(side < length for side, length in zip(sides, shape, strict=True)) == 1:
        allowed += 32 * rank * max(shape)  # which the sweeps would take for that mode's factor
    return shrunk if shrunk <= allowed and math.prod(sides) <= CORE_ENTRIES else 0


def compression_bytes(result_bytes: float, storage: str) -> float:
    """A streamed block's products are made a tile at a time."""
    return result_bytes * (1.15 if storage == "streamed" else 2)


def pays(problem: Problem, kind: Kind, group: Group) -> bool:
    """Collective. `group` is the whole fit's, even where each process has its own term."""
    term, rank, shape = problem.term, problem.rank, problem.term.tensor.shape
    if term.tensor.storage == "sparse":
        return False
    sides = core_sides(shape, rank, kind)
    if not (shrunk := core_bytes(shape, rank, term.tensor.dtype.itemsize, kind)):
        return False
    if POLICY.cheaper * dense_sweep_work(sides, rank) > max(
        term.sweep_work(rank), dense_sweep_work(shape, rank)
    ):
        return False
    # A pass's result and its products; and the sweeps that vet an imputation.
    needs = {"other_work": compression_bytes(shrunk, term.tensor.storage) / term.layout.group.size}
    needs["whole_copies"] = WHOLE_COPIES if kind is Kind.WIDE and problem.is_restricted else 0
    may_vet = _is_clustered(term) or bool(term.missing and rank <= POLICY.vetted_rank)
    needs["row_systems"] = isinstance(term, RowWise) or may_vet
    footprint = Footprint.of(term.observed, rank, searches=True, spectral=True, **needs)
    return footprint.has_room(group, term.layout.dims)


def compressed(
    problem: Problem,
    kind: Kind,
    seed: int,
    known: Sequence[Array] | None,
    imputed: Imputation | None,
) -> Tucker:
    """Collective. The bases begin from the `known` directions in each mode.

    With Y the imputed model and F the tensor that it fills, scattered gaps hide a known share f of
    X - Y. So (F - f Y) / (1 - f) stands for X, and has no bias toward Y.
    """
    term = problem.term.for_compression(imputed.error if imputed else 1)
    rng = np.random.default_rng([seed, SKETCH_STREAM])
    sides = core_sides(term.tensor.shape, problem.rank, kind)
    share = term.missing.fraction if term.missing and term.missing.scattered else 0
    model = imputed.model if imputed else None
    term.impute((model.weights, model.factors) if model else None)
    thorough = kind is not Kind.WIDE  # whose last directions matter little
    if kind is Kind.SINGULAR:
        known = [term.singular_vectors(mode, side, rng) for mode, side in enumerate(sides)]
    if imputed is None:
        return compress(term, sides, rng, known, None, thorough).of_whole(1 - share)
    weights, factors = imputed.model.weights, imputed.model.factors
    less = (share * weights, factors) if share else None
    tucker = compress(term, sides, rng, known, less, thorough).of_whole(1 - share)
    # What the core leaves out is what the model leaves out, less what the core adds to the model.
    added = tucker.core - CPModel(weights, tucker.within(factors)).to_array()
    lost = (imputed.error / (1 - share)) ** 2 - float(np.vdot(added, added))
    return replace(tucker, lost=max(lost, 0))


def imputation(problem: Problem, model: State, error: float) -> Imputation:
    """Collective: what to impute, given a core's model and its error on the observed entries.

    Where gaps are clustered, or a component is so narrow that scattered ones can make it up, it may
    fit only what the gaps held, and imputing it would confirm it. So the model takes a row-wise
    sweep, and the components that lie in the gaps are left out.
    """
    # A unit vector spread evenly over n entries has fourth powers that sum to 1 / n.
    layout = problem.term.layout
    powers = [layout.fibers[k].sum((A**4).sum(axis=0)) for k, A in enumerate(model.factors)]
    widths = layout.group.broadcast(1 / np.prod(powers, axis=0).clip(1e-99))
    is_narrow = problem.rank <= POLICY.vetted_rank and widths.min() < POLICY.narrow_entries
    if not (is_narrow or _is_clustered(problem.term)):
        return Imputation(model, error)
    term = row_wise(problem.term)
    state = als_sweep(Problem.unconstrained(term, problem.rank, problem.tol, 1), model, 1)
    supported = support(term.missing, state.factors) >= POLICY.supported
    weights = state.weights * supported
    error = state.error if supported.all() else term.error(weights, state.factors)
    return Imputation(State(weights, state.factors), error)


def row_wise(term: LeastSquares) -> RowWise:
    return term if isinstance(term, RowWise) else RowWise(term.observed)


def _is_clustered(term: LeastSquares) -> bool:
    return term.missing is not None and not term.missing.scattered
