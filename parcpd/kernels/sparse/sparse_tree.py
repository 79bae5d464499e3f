"""The dimension tree of a list of entries."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.types import Array
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.sparse.entry_list import EntryList, Half, Split


class SparseTree:
    """MTTKRPs of the entries times `gain`. As in `DimensionTree`, no matrix may change in place."""

    def __init__(
        self, entries: EntryList, gain: float = 1, is_plain: bool = False, dtype: DTypeLike = float
    ) -> None:
        self.entries, self.gain, self.dtype = entries, gain, np.dtype(dtype)
        self.split = None if is_plain else entries.split
        self.across_sweeps = False
        self._partials: dict[tuple[int, ...], tuple[list[Array], Array]] = {}
        self._memory: dict[object, Array] = {}

    def mttkrp(self, mode: int, matrices: Sequence[Array], is_kept: bool = False) -> Array:
        """Unless it `is_kept`, it is in memory that the next call reuses."""
        shape = length, rank = self.entries.lengths[mode], matrices[mode - 1].shape[1]
        out = aligned_empty(shape, self.dtype) if is_kept else self._scratch("rows", length, rank)
        if (split := self.split) is None:
            others = [*matrices[:mode], *matrices[mode + 1 :]]
            return self.entries.by_mode[mode].sums(others, out, self.gain)
        own, other = split[:2] if mode in split.larger.modes else split[1::-1]
        consumed = [matrices[k] for k in other.modes]
        if own.tuples is None:
            return self._pass(split, other, consumed, out)
        known, partial = self._partials.get(own.modes, ([], out))
        if not (known and all(map(is_, known, consumed))):
            partial = self._pass(split, other, consumed, self._scratch(own.modes, own.count, rank))
            self._partials[own.modes] = consumed, partial
        return own.by_mode[mode].sums(
            [*(matrices[k] for k in own.modes if k != mode), partial], out
        )

    def _pass(self, split: Split, half: Half, matrices: list[Array], out: Array) -> Array:
        """Contract one half. Its Khatri-Rao rows take the place of its own partial result."""
        products = np.ascontiguousarray(matrices[0])
        if half.tuples is not None:
            self._partials.pop(half.modes, None)
            products = half.tuples.sums(
                matrices, self._scratch(half.modes, half.count, out.shape[1])
            )
        if half is split.smaller:
            return split.matrix.sums([products], out, self.gain)
        return np.multiply(split.matrix.scattered(products, out), self.gain, out=out)

    def _scratch(self, name: object, rows: int, rank: int) -> Array:
        if name not in self._memory or self._memory[name].size < rows * rank:
            self._memory[name] = aligned_empty((rows * rank,), self.dtype)
        return self._memory[name][: rows * rank].reshape(rows, rank)
