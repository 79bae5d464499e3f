"""Listed entries laid over a grid of processes, each of which holds only the rows that it touches.

The grid's cuts balance the entries: each slab is cut by its own, and a cut may divide a slice.
Every factor row has one owner among the processes that touch it, who solves for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from parcpd.base.partition import prime_factors
from parcpd.base.types import Array, Shape
from parcpd.kernels import tall
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.sparse.sorting import counts_of, is_sorted
from parcpd.kernels.workers import in_turns
from parcpd.parallel.grid import Grid, checked_grid
from parcpd.parallel.group import Group

SAMPLES_PER_PROCESS = 4000  # they place each cut to within a few percent of a process's share
MOST_SAMPLES = 1 << 22
MIXER = 0x9E3779B97F4A7C15


def sparse_dims(shape: Shape, processes: int, grid: Any = None) -> Shape:
    """Each prime factor cuts the mode whose parts are longest, since a cut mode's rows stay put."""
    if grid is not None:
        return checked_grid(grid, shape, processes)
    dims = [1] * len(shape)
    for prime in prime_factors(processes):
        dims[max(range(len(shape)), key=lambda k: shape[k] / dims[k])] *= prime
    return tuple(dims)


def hashed(columns: Sequence[Array], seed: int = 0) -> Array:
    """64 bits that look random, and that depend only on an entry's indices."""
    mixed = np.full(len(columns[0]), seed + 1, np.uint64)
    for column in columns:
        np.add(mixed, column, out=mixed, dtype=np.uint64, casting="unsafe")
        mixed *= MIXER
        mixed ^= mixed >> 29
    mixed *= MIXER
    return mixed


def destinations(group: Group, indices: Sequence[Array], shape: Shape, dims: Shape) -> Array:
    """Collective: the place on the grid for each of this process's entries. Repeats go together."""
    count, wanted = len(indices[0]), min(MOST_SAMPLES, SAMPLES_PER_PROCESS * int(np.prod(dims)))
    stride = max(1, int(group.sum([count])[0]) // wanted)
    within_slice, places, parts = hashed(indices) * 2.0**-64, np.zeros(count, np.int64), 1
    for mode in (k for k, count in enumerate(dims) if count > 1):
        keys, parts = places * shape[mode] + indices[mode] + within_slice, parts * dims[mode]
        sample = np.sort(np.concatenate([[np.inf], *group.all_gather(keys[::stride])]))
        places = sample[np.arange(1, parts) * (len(sample) - 1) // parts].searchsorted(
            keys, "right"
        )
    return places


def claims(rows: Array, process: Array | int, processes: int) -> Array:
    """Those of a process to rows that it touches. The highest wins, and names it, modulo all."""
    lots = hashed([rows, np.broadcast_to(process, rows.shape)]) >> 44
    return (lots.astype(np.int64) + 1) * processes + process


@dataclass(frozen=True)
class _Rows:
    """Of one mode: those that this process owns, and then those that it borrows, by their owner."""

    owned: int
    borrowed: Array  # the count from each process
    lent: Array  # the places of owned rows, by their borrower
    lent_counts: Array


class SparseGrid(Grid):
    """Collective. `box[k]` lists this process's rows of factor k, its own busiest first."""

    def __init__(self, group: Group, shape: Shape, dims: Shape, indices: Sequence[Array]) -> None:
        self.group, self.shape, self.dims, self.chosen = group, shape, dims, False
        counts = in_turns(lambda k: counts_of(indices[k], shape[k]), len(shape), len(indices[0]))
        found = [self._lay_out(*pair) for pair in zip(indices, counts, strict=True)]
        self.box, self._rows = zip(*found, strict=True)
        self.block_shape = tuple(map(len, self.box))

    def _lay_out(self, indices: Array, counts: Array) -> tuple[Array, _Rows]:
        group, length = self.group, len(counts)
        # Busy rows then share pages, and rows of one length follow one another.
        order = np.argsort(~counts.clip(max=0xFFFF).astype(np.uint16), kind="stable")
        if group.size == 1:  # and a mode by which the entries are sorted then needs no copy of them
            order = np.arange(length) if is_sorted(indices) else order
            return order, _Rows(length, *np.zeros((3, 0), int))
        best, touched = np.arange(length) % group.size, np.flatnonzero(counts)
        best[touched] = claims(touched, group.index, group.size)
        owners = group.maximum(best) % group.size
        own = order[owners[order] == group.index]
        others = order[(owners[order] != group.index) & (counts[order] > 0)]
        others = others[np.argsort(owners[others], kind="stable")]
        borrowed = np.bincount(owners[others], minlength=group.size)
        lent_counts = group.exchanged_counts(borrowed)
        counts[own] = np.arange(len(own))
        lent = counts[group.exchange(others, borrowed, lent_counts)]
        return np.concatenate([own, others]), _Rows(len(own), borrowed, lent, lent_counts)

    def own_rows(self, factors: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(self.rows_of(mode, whole) for mode, whole in enumerate(factors))

    def rows_of(self, mode: int, whole: Array) -> Array:
        out = aligned_empty((len(self.box[mode]), *whole.shape[1:]), whole.dtype)
        return whole.take(self.box[mode], axis=0, out=out, mode="clip")

    def all_rows(self, mode: int, rows: Array) -> Array:
        whole, owned = np.zeros((self.shape[mode], *rows.shape[1:])), self._rows[mode].owned
        whole[self.box[mode][:owned]] = rows[:owned]
        return self.group.sum(whole)

    def share_of(self, mode: int, rows: Array) -> Array:
        return rows[: self._rows[mode].owned]

    def reduce_scatter(self, mode: int, rows: Array) -> Array:
        own = self._rows[mode]
        if self.group.size > 1:
            received = self.group.exchange(rows[own.owned :], own.borrowed, own.lent_counts)
            for start, stop in pairwise([0, *np.cumsum(own.lent_counts[own.lent_counts > 0])]):
                rows[own.lent[start:stop]] += received[start:stop]
        return rows[: own.owned]

    def allgather_rows(self, mode: int, part: Array) -> Array:
        if self.group.size == 1:
            return part
        own, rows = self._rows[mode], aligned_empty((len(self.box[mode]), part.shape[1]), float)
        rows[: own.owned] = part
        lent = part.take(own.lent, axis=0)
        self.group.exchange(lent, own.lent_counts, own.borrowed, rows[own.owned :])
        return rows

    def inner(self, mode: int, a: Array, b: Array) -> Array:
        return self.group.sum(tall.inner(self.share_of(mode, a), self.share_of(mode, b)))

    @cached_property
    def _counted(self) -> Array:
        pairs = zip(self.block_shape, self._rows, strict=True)
        return np.concatenate([np.arange(length) < rows.owned for length, rows in pairs])[:, None]
