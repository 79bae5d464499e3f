"""The dimension tree: local MTTKRPs that share partial contractions, within and across sweeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import to_host
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box, Shape
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense.contract import contract_middle, contract_outer
from parcpd.kernels.dense.passes import Pass, plan_passes, worth_compiling
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.workers import ENTRIES_PER_THREAD, in_parts

Tiles = Callable[[Collection[int]], Iterable[tuple[Box, Array]]]


class Partial(NamedTuple):
    """The block contracted, column by column, with the matrices `consumed`.

    `values[r]` holds the modes `kept`, flattened in the block's own element order.
    """

    values: Array
    kept: tuple[int, ...]
    consumed: dict[int, Array]

    def is_current(self, matrices: Sequence[Array]) -> bool:
        return all(map(is_, self.consumed.values(), map(matrices.__getitem__, self.consumed)))


class DimensionTree:
    """MTTKRPs of one contiguous block, each multiplied by `gain`.

    A partial stays valid while the matrices it consumed are the same objects, so callers must
    never change a matrix in place. With `tiles`, a pass reads what that gives for the modes it
    contracts, and `block` gives only the layout.
    """

    scratch_type: Any = Scratch
    on_gpu = False

    def __init__(
        self,
        block: Array,
        gain: float = 1,
        dtype: DTypeLike | None = None,
        tiles: Tiles | None = None,
    ) -> None:
        self.block, self.gain, self.tiles = block, gain, tiles
        self.across_sweeps = False  # whether to plan for partials that outlive a sweep
        self.dtype = np.dtype(dtype or block.dtype)
        self.fortran = not block.flags.c_contiguous
        self.path: list[Partial] = []  # from the last pass down to the last leaf
        self._sums, self._tile_sums, self._weights = (
            self.scratch_type(self.dtype) for _ in range(3)
        )

    @counts_as("contraction")
    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        """A new float64 matrix, with a row for each index of `mode`."""
        return to_host(self._leaf(mode, matrices)).T.astype(np.float64, order="C")

    @counts_as("contraction")
    def leaf(self, mode: int, matrices: Sequence[Array]) -> Array:
        """The MTTKRP transposed, in the tree's own memory."""
        return self._leaf(mode, matrices)

    def _leaf(self, mode: int, matrices: Sequence[Array]) -> Array:
        rank, path = matrices[mode - 1].shape[1], self.path
        if self.block.size == 0:
            return np.zeros((rank, self.block.shape[mode]))
        while path and not (mode in path[-1].kept and path[-1].is_current(matrices)):
            path.pop()
        if not path:
            path.append(self._make_pass(self._planned(mode, rank), matrices, rank))
        while len(path[-1].kept) > 1:
            path.append(self._narrow(path[-1], mode, matrices))
        return path[-1].values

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

        def products(part: slice) -> Array:
            return np.einsum("sir,ir->sr", pages[part] @ right, left)

        return np.concatenate(in_parts(products, len(values), values.size * rank // 8))

    def _planned(self, mode: int, rank: int) -> Pass:
        layout = self.block.shape, self.fortran, self.dtype.itemsize
        return plan_passes(*layout, rank, self.across_sweeps, self.on_gpu)[mode]

    def stored(self, modes: Sequence[int]) -> list[int]:
        """`modes` from the slowest in memory to the fastest."""
        return sorted(modes, reverse=self.fortran)

    def _make_pass(self, step: Pass, matrices: Sequence[Array], rank: int) -> Partial:
        consumed = {k: matrices[k] for k in step.contracted}
        factors = list(consumed.values())
        if self.gain != 1:
            factors[0] = factors[0] * self.gain
        if self.tiles is None:
            sums = self._contract(self.block, step, step.view, factors, self._sums)
        else:
            sums = self._contract_tiles(self.tiles(step.contracted), step, factors)
        return Partial(sums, step.kept, consumed)

    def _contract_tiles(
        self, tiles: Iterable[tuple[Box, Array]], step: Pass, factors: list[Array]
    ) -> Array:
        kept, rank = self.stored(step.kept), factors[0].shape[1]
        lengths = [self.block.shape[k] for k in kept]
        middle = kept if step.keeps_middle else step.contracted
        axes = self.stored(range(self.block.ndim))
        low, high = axes.index(middle[0]), axes.index(middle[-1]) + 1
        sums = self._sums.rows(rank, math.prod(lengths))
        for box, tile in tiles:
            if tile.shape == self.block.shape:
                return self._contract(tile, step, step.view, factors, self._sums)
            sides = [tile.shape[k] for k in axes]
            view = math.prod(sides[:low]), math.prod(sides[low:high]), math.prod(sides[high:])
            rows = [factor[box[k]] for factor, k in zip(factors, step.contracted, strict=True)]
            term = self._contract(tile, step, view, rows, self._tile_sums)
            place = sums.reshape(rank, *lengths)[:, *(box[k] for k in kept)]
            if any(box[k].start for k in step.contracted):
                place += term.reshape(place.shape)
            else:  # the first tile to reach these sums
                place[...] = term.reshape(place.shape)
        return sums

    def _contract(
        self, entries: Array, step: Pass, view: Shape, factors: list[Array], into: Scratch
    ) -> Array:
        x, rank = (entries.T if self.fortran else entries).reshape(view), factors[0].shape[1]
        pages, length, columns = view
        sums = into.rows(rank, length if step.keeps_middle else pages * columns)
        # BLAS converts the whole block, which only a small one can afford.
        compiled = step.compiled or (x.dtype != self.dtype and worth_compiling(x.size))
        if step.keeps_middle:
            contract_outer(x, factors, sums, compiled, self._weights)
        else:
            contract_middle(x, factors, sums.reshape(rank, pages, -1), compiled, self._weights)
        return sums

    def _narrow(self, partial: Partial, mode: int, matrices: Sequence[Array]) -> Partial:
        kept, runs = _narrowing(self.block.shape, self.fortran, partial.kept, mode)
        values, consumed = partial.values, partial.consumed.copy()
        for before, modes in runs:
            run = [consumed.setdefault(k, matrices[k]) for k in modes]
            values = self._contract_each(values, before, run)
        return Partial(values, kept, consumed)

    def _contract_each(self, values: Array, before: int, factors: list[Array]) -> Array:
        """out[r, (p, q)] = sum over j of values[r, (p, j, q)] * weights[j, r]."""
        weights = khatri_rao(factors)
        length, rank = weights.shape
        vectors = np.ascontiguousarray(weights.T, values.dtype)
        if values.shape[1] == before * length:
            left, right = values.reshape(rank, before, length), vectors[:, :, None]
        else:
            left, right = vectors[:, None, None, :], values.reshape(rank, before, length, -1)
        if values.size < ENTRIES_PER_THREAD:
            return (left @ right).reshape(rank, -1)
        parts = in_parts(lambda r: left[r] @ right[r], rank, values.size)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(rank, -1)


@lru_cache(maxsize=1024)
def _narrowing(
    shape: tuple[int, ...], fortran: bool, modes: tuple[int, ...], mode: int
) -> tuple[tuple[int, ...], list[tuple[int, list[int]]]]:
    """The step from `modes` toward `mode`: drop those already updated, or else the later half.

    Gives the modes kept, and each run of neighbours to contract with the entries stored before it.
    """
    kept = modes[modes.index(mode) :]
    if kept == modes:
        kept = modes[: optimal_split([shape[k] for k in modes])]
    before, runs = 1, []
    for is_kept, run in groupby(sorted(modes, reverse=fortran), kept.__contains__):
        if is_kept:
            before *= math.prod(shape[k] for k in run)
        else:
            runs.append((before, list(run)))
    return kept, runs
