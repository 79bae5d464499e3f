"""Lists of entries as they arrive: adding up repeats, and sending each to its process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parcpd.base.types import Array, Shape
from parcpd.data.create import converted
from parcpd.kernels.sparse.sorting import index_type, most_keys, sorted_order
from parcpd.parallel.group import Group
from parcpd.parallel.sparse_grid import destinations, hashed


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
    for columns in indices, indices[::-1]:
        if (columns[0][1:] >= columns[0][:-1]).all():
            rises = np.zeros(max(0, len(columns[0]) - 1), bool)
            for column in columns[::-1]:
                rises = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & rises)
            if rises.all():
                return True
    return False
