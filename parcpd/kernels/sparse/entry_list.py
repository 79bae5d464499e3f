"""One process's listed entries, and the sorted copies of them that its MTTKRPs read.

The plain plan has a copy for each mode, and gathers a row of every other factor for each entry.
Where the same tuples of indices recur, the modes are instead split in two halves, as a dense
tensor's are. The entries then form a sparse matrix between the halves' distinct tuples, which is
read twice in a sweep, with one gather or one scatter for each entry.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.kernels.sparse.entry_rows import EntryRows
from parcpd.kernels.sparse.sorting import (
    LONG_RUN,
    flat_keys,
    for_runs,
    gathered,
    index_type,
    most_keys,
    sorted_order,
)
from parcpd.kernels.workers import in_turns

SAMPLED_ENTRIES = 1 << 15  # about so many estimate a count of distinct tuples
FEW_TUPLES = 0.01  # of the entries; so few cost too little to be worth counting
FEWEST_TO_SPLIT = 1 << 15  # entries; with fewer, Python's time is all that counts
WRAPPED = 1.2  # a half that wraps round is read again whenever a sweep starts afresh


@dataclass(frozen=True)
class Half:
    modes: tuple[int, ...]
    count: int  # of its distinct tuples
    tuples: EntryRows | None  # a row for each, with its one entry; None if the half is one mode
    by_mode: dict[int, EntryRows]  # the tuples: their other indices, and then their own number


class Tuples(NamedTuple):
    numbers: Array  # of each entry's tuple
    indices: list[Array]  # for each of the half's modes, those of the distinct tuples


class Split(NamedTuple):
    """The matrix has a row for each tuple of the larger half, so only the smaller needs a cache."""

    larger: Half
    smaller: Half
    matrix: EntryRows


class EntryList:
    """`indices` count within `lengths`."""

    def __init__(self, indices: Sequence[Array], values: Array, lengths: Shape) -> None:
        self.indices, self.values, self.lengths = indices, values, lengths
        self._samples: dict[int, tuple[Array, int]] = {}

    @cached_property
    def by_mode(self) -> list[EntryRows]:
        listing = self.indices, self.lengths, self.values
        return in_turns(
            lambda k: EntryRows.sorted_by(k, *listing), len(self.lengths), len(self.values)
        )

    @cached_property
    def split(self) -> Split | None:
        """None where the plain plan is cheaper."""
        if (halves := self.cheapest_split()) is None:
            return None
        modes = sorted(halves, key=self._distinct, reverse=True)
        found = in_turns(lambda i: self._numbered(modes[i]), 2, len(self.values))
        larger, smaller = (self._half(*each) for each in zip(modes, found, strict=True))
        numbers, counts = [each.numbers for each in found], (larger.count, smaller.count)
        return Split(larger, smaller, EntryRows.sorted_by(0, numbers, counts, self.values))

    def cheapest_split(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """By the rows that a sweep gathers and writes. Each half is a cyclic run of modes."""
        order, count = len(self.lengths), len(self.values)
        if count < FEWEST_TO_SPLIT or order < 3:
            return None

        def cost(modes: tuple[int, ...]) -> float:
            if math.prod(self.lengths[k] for k in modes) > most_keys(count):
                return math.inf
            tuples = self._distinct(modes)
            around = (len(modes) + 2) ** 2 * tuples if len(modes) > 1 else 0
            return (count + around) * _gather_cost(tuples)

        best, least = None, (order - 1) * count * sum(map(_gather_cost, self.lengths))
        for stop in range(1, order):
            for start in range(stop):
                split = tuple(range(start, stop)), (*range(stop, order), *range(start))
                if (total := sum(map(cost, split)) * (WRAPPED if start else 1)) < least:
                    best, least = split, total
        return best

    def entries_of(self, weights: Array, factors: Sequence[Array], span: slice) -> Array:
        """A model's values at that range of the entries."""
        starts = np.array([0, span.stop - span.start])
        rows = EntryRows(starts, [column[span.start :] for column in self.indices], None)
        return rows.entries(weights[None], factors)

    def _numbered(self, modes: Sequence[int]) -> Tuples:
        if len(modes) == 1:
            return Tuples(self.indices[modes[0]], [])
        count, lengths = len(self.values), [self.lengths[k] for k in modes]
        if math.prod(lengths) > count:
            order, is_new = sorted_order(partial(self._keys, modes), count)
            starts = np.flatnonzero(is_new)
            numbers = np.empty(count, index_type(len(starts)))
            numbers[order] = np.arange(len(starts) - 1, dtype=numbers.dtype).repeat(np.diff(starts))
            return Tuples(numbers, [gathered(self.indices[k], order[starts[:-1]]) for k in modes])
        # With so few possible, a table of them is quicker than a sort.
        keys, is_met = np.empty(count, index_type(math.prod(lengths))), np.zeros(lengths, bool)

        def mark(run: slice) -> None:
            keys[run] = own = self._keys(modes, run)
            is_met.ravel()[own] = True

        for_runs(mark, count)
        numbers = (np.cumsum(is_met) - 1).astype(index_type(int(is_met.sum())))
        tables = (np.arange(length, dtype=index_type(length)) for length in lengths)
        return Tuples(gathered(numbers, keys), list(map(gathered, tables, is_met.nonzero())))

    def _half(self, modes: tuple[int, ...], tuples: Tuples) -> Half:
        if len(modes) == 1:
            return Half(modes, self.lengths[modes[0]], None, {})
        columns, count = tuples.indices, len(tuples.indices[0])
        listed = [*columns, np.arange(count, dtype=index_type(count))]
        lengths = [*(self.lengths[k] for k in modes), count]
        by_mode = {k: EntryRows.sorted_by(i, listed, lengths, None) for i, k in enumerate(modes)}
        return Half(modes, count, EntryRows(np.arange(count + 1), columns, None), by_mode)

    def _keys(self, modes: Sequence[int], chosen: slice | Array) -> Array:
        return flat_keys([self.indices[k] for k in modes], [self.lengths[k] for k in modes], chosen)

    def _distinct(self, modes: Sequence[int]) -> float:
        """An estimate of the number of tuples, from all of them in some slices of one mode."""
        possible, count = math.prod(self.lengths[k] for k in modes), len(self.values)
        if len(modes) == 1 or possible < FEW_TUPLES * count:
            return possible
        chosen, stride = self._sample(max(modes, key=self.lengths.__getitem__))
        keys = np.sort(self._keys(modes, chosen))
        return min(stride * (1 + int(np.count_nonzero(np.diff(keys)))), count)

    def _sample(self, mode: int) -> tuple[Array, int]:
        """The entries in every so-manyth slice, and how many that is."""
        if mode not in self._samples:
            indices, length = self.indices[mode], self.lengths[mode]
            stride = 1 << max(1, min(len(indices) // SAMPLED_ENTRIES, length // 8)).bit_length() - 1

            def within(run: slice) -> Array:
                return run.start + np.flatnonzero(indices[run] & (stride - 1) == stride // 2)

            self._samples[mode] = np.concatenate(for_runs(within, len(indices), LONG_RUN)), stride
        return self._samples[mode]


def _gather_cost(rows: float) -> float:
    """That of a row of a matrix, which at rank 16 leaves the level-2 cache at 8,000 rows."""
    return 1 + math.log10(max(1, rows / 8000))
