"""What fits and diagnostics know of a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.entry_weights import EntryWeights
from parcpd.data.missing import MissingEntries
from parcpd.data.observed import Observed
from parcpd.data.sparse.sparse_tensor import SparseTensor, refuse_sparse
from parcpd.kernels.entry_losses import GAUSSIAN, EntryLoss, Poisson
from parcpd.kernels.sparse.entry_list import EntryList
from parcpd.kernels.sparse.sparse_tree import SparseTree
from parcpd.model.preprocessing import Preprocessing


def slice_totals(tensor: SparseTensor, weights: Array | None = None) -> list[Array]:
    """Collective: for each slice, the count of its listed entries or the sum of their weights."""
    layout, totals = tensor.layout, []
    for mode, indices in enumerate(tensor.listed.indices):
        own = np.zeros(tensor.shape[mode])
        own[layout.box[mode]] = np.bincount(indices, weights, layout.block_shape[mode])
        totals.append(layout.group.sum(own))
    return totals


class UnlistedEntries(MissingEntries):
    """Nearly all may be missing, so whatever would cancel is taken from the listed ones."""

    tensor: SparseTensor
    masked, scattered = False, False

    def __init__(self, tensor: SparseTensor) -> None:
        self.tensor, self.listed_per_slice = tensor, slice_totals(tensor)
        pairs = zip(tensor.shape, self.listed_per_slice, strict=True)
        self.per_slice = [float(tensor.size // length) - listed for length, listed in pairs]
        self.count = tensor.size - tensor.nonzeros
        self.fraction = self.count / tensor.size
        self.observed_share = tensor.nonzeros / tensor.size

    def is_empty(self, mode: int) -> Array:
        return self.listed_per_slice[mode] == 0

    @cached_property
    def pattern(self) -> SparseTree:
        """Of the tensor that is 1 where observed. It shares the sorted indices."""
        listed = self.tensor.listed
        ones = EntryList(listed.indices, listed.values, listed.lengths)
        ones.by_mode = [type(rows)(rows.starts, rows.indices, None) for rows in listed.by_mode]
        return SparseTree(ones, is_plain=True)


class Listed(Observed):
    tensor: SparseTensor

    def __init__(self, tensor: SparseTensor) -> None:
        self.tensor, self.layout = tensor, tensor.layout
        self.preprocessing, self.loss, self.weights = Preprocessing(), GAUSSIAN, None
        if tensor.summary.missing == tensor.size:
            raise InputError("every entry of the tensor is missing")
        self.missing = UnlistedEntries(tensor) if tensor.summary.missing else None
        self.count, self.norm = tensor.size - tensor.summary.missing, tensor.summary.norm

    @property
    def has_zeros(self) -> bool:
        """Whether some entries count although they are not listed."""
        return self.count > self.tensor.nonzeros

    def under(self, preprocessing: Preprocessing) -> Observed:
        if preprocessing:
            refuse_sparse("centring and scaling")
        return self

    def judged_by(self, loss: EntryLoss, weights: EntryWeights | None) -> Observed:
        if weights is not None:
            refuse_sparse("entry weights, variances and resampling")
        if loss != GAUSSIAN and not isinstance(loss, Poisson):
            refuse_sparse(f"fits with the {loss.name} loss")
        return super().judged_by(loss, None)

    def take(self, mode: int, indices: Sequence[int]) -> Observed:
        tensor: Any = self.tensor.take(mode, indices)
        return Listed(tensor).judged_by(self.loss, None)

    @property
    def per_slice(self) -> list[Array]:
        if isinstance(self.missing, UnlistedEntries):
            return self.missing.listed_per_slice
        shape = self.tensor.shape
        return [np.full(length, float(math.prod(shape) // length)) for length in shape]

    def contraction(self) -> SparseTree:
        return SparseTree(self.tensor.listed, is_plain=self.missing is not None)
