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

    def __init__(self, tree: DimensionTree, repeats: dict[int, int] | None = None) -> None:
        """`repeats` gives the length of each mode of which the tree has one slice."""
        self.tree, self.repeats = tree, repeats or {}
        self._sums: dict[int, tuple[Array, Array]] = {}  # kept, so that partials stay valid

    @classmethod
    def of(cls, observed: Array, kind: type[DimensionTree] = DimensionTree) -> MaskTree:
        repeats = {k: n for k, n in enumerate(observed.shape) if _repeats(observed, k)}
        if repeats:
            kept = (slice(1 if k in repeats else None) for k in range(observed.ndim))
            observed = observed[tuple(kept)].copy("K")
        return cls(kind(observed, dtype=np.float64), repeats)

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        for k in self.repeats:
            if self._sums.get(k, (None,))[0] is not matrices[k]:
                self._sums[k] = matrices[k], matrices[k].sum(axis=0, keepdims=True)
        summed = [self._sums[k][1] if k in self._sums else A for k, A in enumerate(matrices)]
        rows = self.tree.mttkrp(mode, summed)
        return rows.repeat(self.repeats[mode], axis=0) if mode in self.repeats else rows


def _repeats(observed: Array, mode: int) -> bool:
    slices = np.moveaxis(observed, mode, 0)
    step = max(1, COMPARED_ENTRIES * len(slices) // max(1, observed.size))
    runs = (slices[start : start + step] for start in range(1, len(slices), step))
    return len(slices) > 1 and all((run == slices[0]).all() for run in runs)
