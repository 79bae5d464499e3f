"""The threads that share one process's large loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

ENTRIES_PER_THREAD = 1 << 18  # less is done sooner than a thread wakes
_pool: ContextVar[tuple[int, ThreadPoolExecutor] | None] = ContextVar("pool", default=None)


@contextmanager
def workers(count: int) -> Iterator[None]:
    """Let `in_parts` use `count` threads, the caller's included."""
    with ThreadPoolExecutor(max(1, count - 1)) as executor:
        token = _pool.set((count, executor))
        try:
            yield
        finally:
            _pool.reset(token)


def in_parts(work: Callable[[slice], T], length: int, entries: int, unit: int = 1) -> list[T]:
    """Call `work` on ranges that cover `length` and start at multiples of `unit`.

    `entries` is the size of the whole job.
    """
    pool, units = _pool.get() if entries >= 2 * ENTRIES_PER_THREAD else None, -(-length // unit)
    if pool is None or (count := min(pool[0], units, entries // ENTRIES_PER_THREAD)) < 2:
        return [work(slice(0, length))]
    edges = [min(length, units * part // count * unit) for part in range(count + 1)]
    first, *rest = map(slice, edges[:-1], edges[1:])
    pending = [pool[1].submit(work, part) for part in rest]
    return [work(first), *(future.result() for future in pending)]
