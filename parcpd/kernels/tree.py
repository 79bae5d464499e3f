"""The dimension tree: local MTTKRPs that share partial contractions, within and across sweeps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import DTypeLike

from parcpd.kernels.buffers import Scratch
from parcpd.kernels.contract import contract_middle, contract_outer
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.plan import Pass, plan_passes, worth_compiling
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.stopwatch import counts_as


@dataclass(frozen=True)
class Partial:
    """The block contracted, column by column, with the matrices `consumed`.

    `values[r]` holds the modes `kept`, flattened in the block's own element order.
    """

    values: Array
    kept: tuple[int, ...]
    consumed: dict[int, Array]

    def serves(self, mode: int, matrices: Sequence[Array]) -> bool:
        return mode in self.kept and all(matrices[k] is m for k, m in self.consumed.items())


class DimensionTree:
    """MTTKRPs of one contiguous block, each multiplied by `gain`.

    A partial stays valid while the matrices it consumed are the same objects, so callers must
    never change a matrix in place.
    """

    def __init__(self, block: Array, gain: float = 1, dtype: DTypeLike | None = None) -> None:
        self.block, self.gain = block, gain
        self.across_sweeps = False  # whether to plan for partials that outlive a sweep
        self.dtype = np.dtype(dtype or block.dtype)
        self.fortran = not block.flags.c_contiguous
        self.path: list[Partial] = []  # from the last pass down to the last leaf
        self._sums, self._weights = Scratch(self.dtype), Scratch(self.dtype)

    @counts_as("contraction")
    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        """A new float64 matrix, with a row for each index of `mode`."""
        rank = matrices[mode - 1].shape[1]
        if self.block.size == 0:
            return np.zeros((self.block.shape[mode], rank))
        while self.path and not self.path[-1].serves(mode, matrices):
            self.path.pop()
        if not self.path:
            layout = self.block.shape, self.fortran, self.dtype.itemsize
            plan = plan_passes(*layout, rank, self.across_sweeps)
            self.path.append(self._make_pass(plan[mode], matrices, rank))
        while len(kept := self.path[-1].kept) > 1:
            ahead = kept[kept.index(mode) :]
            if ahead == kept:
                ahead = kept[: optimal_split([self.block.shape[k] for k in kept])]
            self.path.append(self._narrow(self.path[-1], ahead, matrices))
        return self.path[-1].values.T.astype(np.float64, order="C")

    @counts_as("contraction")
    def cross_products(self, factors: Sequence[Array]) -> Array:
        """Entry (s, r) meets column s of the last pass with column r of the kept modes' factors."""
        values, rank = self.path[0].values, factors[0].shape[1]
        kept = [factors[k] for k in self.stored(self.path[0].kept)]
        if len(kept) == 1:
            return values @ kept[0]
        split = optimal_split([len(factor) for factor in kept])
        left, right = khatri_rao(kept[:split]), khatri_rao(kept[split:]).astype(self.dtype)
        pages = values.reshape(len(values), len(left), -1)

        def meet(part: slice) -> Array:
            return np.einsum("sir,ir->sr", pages[part] @ right, left)

        return np.concatenate(in_parts(meet, len(values), values.size * rank // 8))

    def stored(self, modes: Sequence[int]) -> list[int]:
        """`modes` from the slowest in memory to the fastest."""
        return sorted(modes, reverse=self.fortran)

    def _make_pass(self, step: Pass, matrices: Sequence[Array], rank: int) -> Partial:
        modes = self.stored([k for k in range(self.block.ndim) if k not in step.kept])
        first, *rest = (matrices[k] for k in modes)
        product = khatri_rao([first * self.gain, *rest])
        x = (self.block.T if self.fortran else self.block).reshape(step.view)
        sums = self._sums.rows(rank, x.size // len(product))
        # BLAS converts the whole block, which only a small one can afford.
        compiled = step.compiled or (x.dtype != self.dtype and worth_compiling(x.size))
        if step.keeps_middle:
            contract_outer(x, product, sums, compiled, self._weights)
        else:
            contract_middle(x, product, sums.reshape(rank, len(x), -1), compiled)
        return Partial(sums, step.kept, {k: matrices[k] for k in modes})

    def _narrow(
        self, partial: Partial, kept: tuple[int, ...], matrices: Sequence[Array]
    ) -> Partial:
        """Contract the other modes of `partial`, one run of neighbours at a time."""
        values, consumed, before = partial.values, dict(partial.consumed), 1
        for is_kept, run in groupby(self.stored(partial.kept), kept.__contains__):
            modes = list(run)
            if is_kept:
                before *= math.prod(self.block.shape[k] for k in modes)
            else:
                consumed |= {k: matrices[k] for k in modes}
                values = _contract_each(values, before, khatri_rao([matrices[k] for k in modes]))
        return Partial(values, kept, consumed)


def _contract_each(values: Array, before: int, weights: Array) -> Array:
    """out[r, (p, q)] = sum over j of values[r, (p, j, q)] * weights[j, r]."""
    length, rank = weights.shape
    vectors = weights.T.astype(values.dtype, order="C")
    if values.shape[1] == before * length:
        left, right = values.reshape(rank, before, length), vectors[:, :, None]
    else:
        left, right = vectors[:, None, None, :], values.reshape(rank, before, length, -1)
    parts = in_parts(lambda r: left[r] @ right[r], rank, values.size)
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(rank, -1)
