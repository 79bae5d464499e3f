"""Which term a tensor's fit takes."""

from __future__ import annotations

from parcpd.base.types import Array
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.terms.any_loss import AnyLoss, SliceWeighted
from parcpd.terms.incomplete import Imputed, RowWise, needs_row_systems
from parcpd.terms.least_squares import LeastSquares
from parcpd.terms.small import Small, SmallImputed, is_small
from parcpd.terms.sparse_terms import Completion, SparseLeastSquares, SparsePoisson


def term_of(observed: Observed, is_linear: bool = False, searches: bool = False) -> LeastSquares:
    """Collective. `is_linear` if only one factor is free: one sweep by rows then solves it.

    A term that `searches` need not give the textbook's iterates.
    """
    if isinstance(observed, Listed):
        if not observed.is_plain:
            return SparsePoisson(observed)
        return Completion(observed) if observed.missing else SparseLeastSquares(observed, searches)
    if by_mode := slice_weights(observed):
        return SliceWeighted(observed, by_mode)
    if not observed.is_plain:
        return AnyLoss(observed)
    if observed.missing is None:
        return (Small if is_small(observed) else LeastSquares)(observed)
    if is_linear or needs_row_systems(observed.missing):
        return RowWise(observed)
    return (SmallImputed if is_small(observed) else Imputed)(observed)


def slice_weights(observed: Observed) -> list[Array] | None:
    is_simple = observed.loss == GAUSSIAN and observed.missing is None
    return observed.weights.by_mode() if observed.weights and is_simple else None
