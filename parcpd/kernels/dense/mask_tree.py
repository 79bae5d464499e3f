"""MTTKRPs of a block's mask, which is often the same in every slice of some mode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels.dense.tree import DimensionTree

COMPARED_ENTRIES = 1 << 16  # at once; most masks differ within the first of these


class MaskTree:
    """Along a mode in which the mask repeats, as scatter does in every sample, it keeps one slice.

    That slice meets the sum of the mode's rows, and gives every row of the mode's own MTTKRP.
    """

    def __init__(self, observed: Array, kind: type[DimensionTree] = DimensionTree) -> None:
        self.shape = observed.shape
        self.repeating = [mode for mode in range(observed.ndim) if _repeats(observed, mode)]
        if self.repeating:
            kept = (slice(1 if k in self.repeating else None) for k in range(observed.ndim))
            observed = observed[tuple(kept)].copy("K")
        self.tree = kind(observed, dtype=np.float64)
        self._sums: dict[int, tuple[Array, Array]] = {}  # kept, so that partials stay valid

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        for k in self.repeating:
            if self._sums.get(k, (None,))[0] is not matrices[k]:
                self._sums[k] = matrices[k], matrices[k].sum(axis=0, keepdims=True)
        summed = [self._sums[k][1] if k in self._sums else A for k, A in enumerate(matrices)]
        rows = self.tree.mttkrp(mode, summed)
        return rows.repeat(self.shape[mode], axis=0) if mode in self.repeating else rows


def _repeats(observed: Array, mode: int) -> bool:
    slices = np.moveaxis(observed, mode, 0)
    step = max(1, COMPARED_ENTRIES * len(slices) // max(1, observed.size))
    runs = (slices[start : start + step] for start in range(1, len(slices), step))
    return len(slices) > 1 and all((run == slices[0]).all() for run in runs)
