"""Counting, sorting and gathering long lists of indices.

They work a run at a time, because NumPy would first widen a whole list, and fresh memory costs more
than the work does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError
from parcpd.kernels.workers import in_turns

RUN = 1 << 16
LONG_RUN = 1 << 18  # for work so light that threads would wait for one another's Python


def index_type(length: int) -> Any:
    return np.uint16 if length <= 1 << 16 else np.uint32 if length <= 1 << 32 else np.int64


def for_runs[T](work: Callable[[slice], T], count: int, run: int = RUN) -> list[T]:
    spans = [slice(start, min(start + run, count)) for start in range(0, count, run)]
    return in_turns(lambda number: work(spans[number]), len(spans), 8 * count)


def gathered(table: Array, places: Array) -> Array:
    """table[places]."""
    out = np.empty(len(places), table.dtype)
    for_runs(lambda run: table.take(places[run], out=out[run], mode="clip"), len(places))
    return out


def counts_of(keys: Array, length: int) -> Array:
    counts = np.zeros(length, np.int64)
    if kernel := _kernel("counting_kernel", keys):
        kernel(np.ascontiguousarray(keys), counts, len(keys), length)
        return counts
    for start in range(0, len(keys), run := max(RUN, 8 * length)):
        counts += np.bincount(keys[start : start + run], minlength=length)
    return counts


def sorted_into_rows(
    keys: Array, length: int, columns: Sequence[Array]
) -> tuple[Array, list[Array]]:
    """Where each key's entries start, and the columns in the stable order of the keys."""
    starts = np.concatenate([[0], np.cumsum(counts_of(keys, length))])
    if is_sorted(keys):
        return starts, list(columns)
    if kernel := _kernel("dealing_kernel", keys, tuple(c.dtype.name for c in columns)):
        moved = [np.empty_like(column) for column in columns]
        pairs = chain(*zip(columns, moved, strict=True))
        kernel(keys, starts[:-1].copy(), *pairs, len(keys), length)
        return starts, moved
    order, _ = sorted_order(keys.__getitem__, len(keys))
    return starts, [gathered(column, order) for column in columns]


def is_sorted(keys: Array) -> bool:
    runs = (keys[start : start + LONG_RUN + 1] for start in range(0, len(keys), LONG_RUN))
    return all((run[1:] >= run[:-1]).all() for run in runs)


def _kernel(name: str, keys: Array, *variant: Any) -> Any:
    if worth_compiling(len(keys)):
        with suppress(CompileError):
            from parcpd.kernels.sparse import sorting_loops

            return getattr(sorting_loops, name)(cpu.host(), keys.dtype.name, *variant)
    return None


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
