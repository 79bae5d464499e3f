"""Some observed entries, chosen at random and held by every process."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from parcpd.base.types import Array
from parcpd.data.observed import Observed

SAMPLED_ENTRIES = 1 << 16  # their median is good to about 0.5%


@dataclass(frozen=True)
class Sample:
    indices: Array  # a row for each mode
    values: Array

    @classmethod
    def of(cls, observed: Observed) -> Sample:
        """Collective. The grid has no say in which they are. A small tensor gives all it has."""
        shape, rng = observed.tensor.shape, np.random.default_rng(0)
        count = SAMPLED_ENTRIES * min(observed.tensor.size // observed.count, 16)
        if observed.tensor.size <= count:
            indices = np.indices(shape).reshape(len(shape), -1)
        else:
            indices = np.array([rng.integers(length, size=count) for length in shape])
        layout, block = observed.layout, observed.tensor.block
        local = indices - [[span.start] for span in layout.box]
        own = np.flatnonzero(((local >= 0) & (block.shape > local.T).T).all(axis=0))
        places = np.ravel_multi_index(
            local[:, own], np.maximum(block.shape, 1), order=observed.order
        )
        own, places = own[order := np.argsort(places)], places[order]
        found, start = np.zeros(indices.shape[1]), 0
        for piece in observed.pieces(1):
            flat = piece.values.ravel("K")
            flat[piece.gaps] = np.nan
            within = slice(*np.searchsorted(places, [start, start + flat.size]))
            found[own[within]] = flat[places[within] - start]
            start += flat.size
        seen = ~np.isnan(found := layout.group.sum(found))
        return cls(indices[:, seen], found[seen])

    @property
    def typical_size(self) -> float:
        """The median of those that are not zero, which outliers cannot move."""
        return float(np.median(np.abs(self.values[self.values != 0]))) if self.values.any() else 0.0
