"""The largest entries of a sparse tensor, as a small tensor of their own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sparse.entries import Entries, joined
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.kernels.sparse.sorting import counts_of, for_runs
from parcpd.parallel.group import ALONE

GRADES = 1 << 15  # of size: a float32's exponent, and the first seven bits of its fraction


class HeavyPart(NamedTuple):
    tensor: SparseTensor  # the same on each process, and without empty slices
    rows: list[Array]  # of the whole tensor, for each of its own


def heavy_part(tensor: SparseTensor, most: int) -> HeavyPart | None:
    """Collective. Entries of about one size are taken or left together, so there may be none."""
    group, values = tensor.layout.group, tensor.listed.values
    grades, scale = np.empty(len(values), np.uint16), np.frexp(tensor.summary.norm)[1]

    def grade(run: slice) -> None:
        sizes = np.ldexp(np.abs(values[run]), -scale).astype(np.float32, copy=False)
        grades[run] = sizes.view(np.uint32) >> 16

    for_runs(grade, len(values))
    at_least = np.cumsum(group.sum(counts_of(grades, GRADES))[::-1])[::-1]
    own = tensor.own_entries(np.flatnonzero(grades >= np.count_nonzero(at_least > most)))
    entries = joined(group.all_gather(own))
    if not len(entries.values):
        return None
    indices, values = entries.chosen(np.lexsort(entries.indices[::-1]))  # whatever the grid was
    rows, places = zip(*(np.unique(c, return_inverse=True) for c in indices), strict=True)
    part = SparseTensor(ALONE, Entries(places, values), tuple(map(len, rows)), "zero")
    return HeavyPart(part, list(rows))
