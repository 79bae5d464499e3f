"""A weight for each entry of a tensor, held as compactly as it was given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.partition import shifted, within
from parcpd.base.types import Array, Box
from parcpd.data.subset import taken
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE


@dataclass(frozen=True)
class EntryWeights:
    """The product of whole arrays that broadcast against the tensor, and of a distributed one."""

    layout: Grid
    whole: tuple[Array, ...] = ()
    block: Array | None = None  # this process's part

    def along(self, mode: int, weights: Array) -> EntryWeights:
        """These, times a weight for each slice of a mode."""
        shape = [-1 if k == mode else 1 for k in range(len(self.layout.shape))]
        return replace(self, whole=(*self.whole, weights.reshape(shape)))

    def part(self, window: Box) -> Array:
        """Those in a window of the block, in a shape that broadcasts against it."""
        box = shifted(window, self.layout.box)
        parts = [within(array, box) for array in self.whole]
        first, *others = parts if self.block is None else [*parts, self.block[window]]
        return math.prod(others, start=first)

    def by_mode(self) -> list[Array] | None:
        """A vector for each mode, if their outer product is the weights."""
        vectors = [np.ones(length) for length in self.layout.shape]
        for array in self.whole:
            if array.size > max(array.shape):
                return None
            vectors[int(np.argmax(array.shape))] *= array.ravel()
        return vectors if self.block is None else None

    def take(self, mode: int, indices: Sequence[int], layout: Grid) -> EntryWeights:
        """Collective: those of some slices, which lie on `layout`."""
        whole = tuple(a.take(indices, mode) if a.shape[mode] > 1 else a for a in self.whole)
        if self.block is None:
            return EntryWeights(layout, whole)
        return EntryWeights(layout, whole, taken(self.layout, self.block, mode, indices)[1])

    def replicated(self) -> EntryWeights:
        """Collective: all of them, for each process alone."""
        layout = Grid(ALONE, self.layout.shape)
        if self.block is None:
            return EntryWeights(layout, self.whole)
        spread = np.zeros(layout.shape)
        spread[self.layout.box] = self.block
        return EntryWeights(layout, self.whole, self.layout.group.sum(spread))
