"""A tensor's criterion, whichever way it is stored."""

from __future__ import annotations

from parcpd.data.criterion import Criterion
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_losses import ListedCriterion


def criterion_of(observed: Observed) -> Criterion:
    """Collective the first time."""
    return (ListedCriterion if isinstance(observed, Listed) else Criterion).of(observed)
