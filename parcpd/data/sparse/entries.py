"""Lists of entries as they arrive: adding up repeats, and sending each to its process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.data.create import converted
from parcpd.kernels.sparse.sorting import (
    LONG_RUN,
    for_runs,
    index_type,
    is_sorted,
    most_keys,
    sorted_order,
)
from parcpd.kernels.workers import in_turns
from parcpd.parallel.group import Group
from parcpd.parallel.sparse_grid import destinations, hashed

SPARE_ROOM = 1.5


class Entries(NamedTuple):
    indices: Sequence[Array]  # for each mode, from 0
    values: Array

    @classmethod
    def none(cls, order: int) -> Entries:
        return cls([np.empty(0, np.uint16)] * order, np.empty(0, np.float32))

    def chosen(self, which: Array) -> Entries:
        return Entries([column[which] for column in self.indices], self.values[which])

    def compact(self, shape: Shape) -> Entries:
        """In the smallest types that lose nothing, as counts do not in float32."""
        pairs = zip(self.indices, shape, strict=True)
        indices = [column.astype(index_type(length), copy=False) for column, length in pairs]
        with np.errstate(over="ignore"):
            short = self.values.astype(np.float32, copy=False)
        is_exact = short is self.values or np.array_equal(short, self.values)
        return Entries(indices, short if is_exact else self.values.astype(float, copy=False))


class GrowingEntries:
    """A list that takes its parts as they come, so that they are never all held twice."""

    def __init__(self, order: int) -> None:
        indices, values = Entries.none(order)
        self.columns, self.count = [*indices, values], 0

    @property
    def entries(self) -> Entries:
        *indices, values = (column[: self.count] for column in self.columns)
        return Entries(indices, values)

    def extend(self, parts: Sequence[Entries], share: float) -> None:
        """With these, it has about that `share` of all that are to come."""
        start, count = self.count, self.count + sum(len(part.values) for part in parts)

        def extend_column(k: int) -> None:
            column, pieces = self.columns[k], [(*part.indices, part.values)[k] for part in parts]
            dtype = np.result_type(column, *pieces)
            if count > len(column) or dtype != column.dtype:
                # Pages that are never written take no memory.
                self.columns[k] = np.empty(int(SPARE_ROOM * count / min(share, 1)), dtype)
                self.columns[k][:start] = column[:start]
            np.concatenate(pieces, out=self.columns[k][start:count])

        in_turns(extend_column, len(self.columns), 8 * (count - start))
        self.count = count


def joined(parts: Sequence[Entries]) -> Entries:
    columns = zip(*(part.indices for part in parts), strict=True)
    return Entries(list(map(np.concatenate, columns)), np.concatenate([p.values for p in parts]))


def fill(block: Array, entries: Entries, unlisted: str) -> None:
    """Overwrite a dense block with the entries. Repeats add up."""
    places = np.ravel_multi_index(
        tuple(entries.indices),
        np.maximum(block.shape, 1),
        order="C" if block.flags.c_contiguous else "F",
    )
    flat = block.ravel("K")
    flat[...] = np.nan if unlisted == "missing" else 0
    flat[places] = 0
    np.add.at(flat, places, converted(entries.values, block.dtype))


def without_repeats(entries: Entries) -> Entries:
    """Each index once, with the sum of its values. Only entries of equal hash are compared."""
    if _is_rising(entries.indices):
        return entries
    count = len(entries.values)

    def keys(run: slice) -> Array:
        return (
            hashed([column[run] for column in entries.indices])
            >> 65 - most_keys(count).bit_length()
        )

    order, is_new = sorted_order(keys, count)
    doubtful = order[~(is_new[1:] & is_new[:-1])]
    columns = [column[doubtful] for column in entries.indices]
    doubtful = doubtful[order := np.lexsort(columns)]
    is_first = np.arange(len(doubtful)) == 0
    for column in (column[order] for column in columns):
        is_first[1:] |= column[1:] != column[:-1]
    if is_first.all():
        return entries
    values, kept = entries.values.astype(float), np.ones(len(entries.values), bool)
    values[doubtful[is_first]] = np.add.reduceat(values[doubtful], np.flatnonzero(is_first))
    kept[doubtful[~is_first]] = False
    return Entries(entries.indices, values).chosen(kept)


def dealt(group: Group, entries: Entries, shape: Shape, dims: Shape) -> Entries:
    """Collective: this process's part of all the entries, without repeats."""
    entries = without_repeats(entries)
    if group.size == 1:
        return entries.compact(shape)
    places = destinations(group, entries.indices, shape, dims)
    return without_repeats(sent(group, entries.compact(shape), places)).compact(shape)


def sent(group: Group, entries: Entries, places: Array) -> Entries:
    """Collective: what arrives when each entry goes to that process. The indices' types agree."""
    order, _ = sorted_order(places.__getitem__, len(places))
    counts = np.bincount(places.astype(np.int64, copy=False), minlength=group.size)
    arriving = group.exchanged_counts(counts)
    indices = [group.exchange(column[order], counts, arriving) for column in entries.indices]
    return Entries(indices, group.exchange(entries.values[order].astype(float), counts, arriving))


def _is_rising(indices: Sequence[Array]) -> bool:
    """Whether they are in strict order, as most files are, with the first or last mode slowest."""

    def rises_in(columns: Sequence[Array], run: slice) -> bool:
        rises = np.zeros(run.stop - run.start, bool)
        for column in columns[::-1]:
            here, following = column[run], column[run.start + 1 : run.stop + 1]
            rises = (following > here) | ((following == here) & rises)
        return bool(rises.all())

    return any(
        is_sorted(columns[0])
        and all(for_runs(partial(rises_in, columns), len(columns[0]) - 1, LONG_RUN))
        for columns in (indices, indices[::-1])
    )
