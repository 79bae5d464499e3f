"""Counting, sorting and gathering long lists of indices.

They work a run at a time, because NumPy would first widen a whole list, and fresh memory costs more
than the work does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array
from parcpd.kernels.sparse import LOOKAHEAD
from parcpd.kernels.workers import in_turns

RUN = 1 << 16


def index_type(length: int) -> Any:
    return np.uint16 if length <= 1 << 16 else np.uint32 if length <= 1 << 32 else np.int64


def for_runs[T](work: Callable[[slice], T], count: int, run: int = RUN) -> list[T]:
    spans = [slice(start, min(start + run, count)) for start in range(0, count, run)]
    return in_turns(lambda number: work(spans[number]), len(spans), 8 * count)


def gathered(table: Array, places: Array, spare: int = 0) -> Array:
    """table[places], and then `spare` zeros."""
    out = np.empty(len(places) + spare, table.dtype)
    out[len(places) :] = 0
    for_runs(lambda run: table.take(places[run], out=out[run], mode="clip"), len(places))
    return out


def padded(table: Array, places: Array) -> Array:
    """With the spare indices at which the kernels look ahead."""
    return gathered(table, places, LOOKAHEAD)


def counts_of(indices: Array, length: int) -> Array:
    def count(run: slice) -> Array:
        return np.bincount(indices[run], minlength=length)

    run = max(RUN, 8 * length, ceil_div(len(indices), 64))
    return sum(for_runs(count, len(indices), run), np.zeros(length, np.int64))


def starts_of(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)])


def flat_keys(columns: Sequence[Array], lengths: Sequence[int], which: Any = slice(None)) -> Array:
    keys = columns[0][which].astype(np.int64)
    for column, length in zip(columns[1:], lengths[1:], strict=True):
        keys *= length
        keys += column[which]
    return keys


def most_keys(count: int) -> int:
    """How many different keys `sorted_order` can tell apart among so many entries."""
    return 1 << 63 - count.bit_length()


def sorted_order(keys: Callable[[slice], Array], count: int) -> tuple[Array, Array]:
    """The stable order by the keys of each run, and for each place in it if a new key starts.

    NumPy sorts numbers far faster than it ranks them, so each key is packed with its position.
    """
    packed, shift = np.empty(count, np.int64), count.bit_length()
    order, is_new = np.empty(count, index_type(count)), np.ones(count + 1, bool)

    def pack(run: slice) -> None:
        np.left_shift(keys(run), shift, out=packed[run], dtype=np.int64, casting="unsafe")
        packed[run] |= np.arange(run.start, run.stop)

    def unpack(run: slice) -> None:
        order[run] = packed[run] & (1 << shift) - 1
        ahead = packed[run.start : run.stop + 1] >> shift
        is_new[run.start + 1 : run.start + len(ahead)] = ahead[1:] != ahead[:-1]

    for_runs(pack, count)
    packed.sort()
    for_runs(unpack, count)
    return order, is_new
