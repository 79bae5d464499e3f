"""What the pattern of the observed entries leaves undetermined, whatever their values are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from parcpd.base.partition import box_shape, stored_windows
from parcpd.base.types import Array, Box
from parcpd.data.missing import MissingEntries
from parcpd.data.sparse.listed import UnlistedEntries
from parcpd.data.streamed.streamed_entries import StreamedGaps
from parcpd.kernels.dense.tree import DimensionTree
from parcpd.kernels.gpu.gpu_tree import GpuTree
from parcpd.kernels.sparse.sparse_tree import SparseTree


def support(missing: MissingEntries, factors: Sequence[Array]) -> Array:
    """Collective: the observed share of each unit component's squares, over that of the entries.

    `factors` are this process's rows. Gaps at random give about 1, and 0 is a component that lies
    wholly in the gaps.
    """
    group, squares = missing.tensor.layout.group, [factor**2 for factor in factors]
    shares = group.sum((_mask_tree(missing).mttkrp(0, squares) * squares[0]).sum(axis=0))
    return group.broadcast_array(shares) / missing.observed_share


def separate_group(missing: MissingEntries, modes: Sequence[int]) -> tuple[int, int, Array] | None:
    """Collective: two of `modes`, and indices of the first that share none of the second's with
    the rest.

    A component can then be scaled up on those indices and down on their partners, with no change
    in any observed entry. One of two such groups lacks half of the other mode's indices, so only
    modes with slices that are half missing need a search.
    """
    fractions = [missing.fractions(mode) for mode in range(missing.tensor.ndim)]
    sparse = [k for k in modes if ((fractions[k] >= 0.5) & ~missing.is_empty(k)).any()]
    for first, second in combinations(sparse, 2):
        listed = ~missing.is_empty(first)
        reached, count = np.arange(len(listed)) == listed.argmax(), 0
        while count < (count := reached.sum()) < listed.sum():
            partners = _met(missing, first, reached, second)
            reached = _met(missing, second, partners, first)
        if count < listed.sum():
            smaller = min(reached, listed & ~reached, key=np.count_nonzero)
            return first, second, np.flatnonzero(smaller)
    return None


def _met(missing: MissingEntries, mode: int, chosen: Array, other: int) -> Array:
    """Which indices of `other` are observed together with any `chosen` index of `mode`."""
    layout = missing.tensor.layout
    columns = [np.ones((length, 1)) for length in layout.shape]
    columns[mode] = chosen[:, None].astype(float)
    counts = _mask_tree(missing).mttkrp(other, layout.own_rows(columns))
    counts = layout.allgather_rows(other, layout.reduce_scatter(other, counts))
    return layout.all_rows(other, counts)[:, 0] > 0


def _mask_tree(missing: MissingEntries) -> DimensionTree | SparseTree:
    """Of the tensor that is 1 where observed. It is unpacked a window at a time."""
    if isinstance(missing, UnlistedEntries):
        return missing.pattern
    if isinstance(missing, StreamedGaps):
        return missing.tree()
    block = missing.tensor.block
    if missing.tensor.device == "gpu":
        return GpuTree(missing.observed(), dtype=np.float64)
    order: Any = "C" if block.flags.c_contiguous else "F"

    def tiles(contracted: object) -> Iterator[tuple[Box, Array]]:
        start = 0
        for window in stored_windows(block):
            shape = box_shape(window)
            flags = missing.flags(start, int(np.prod(shape)))
            yield window, np.logical_not(flags, out=flags).reshape(shape, order=order)
            start += flags.size

    return DimensionTree(block, 1, np.float64, tiles)
