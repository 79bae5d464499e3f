"""The threads that share one process's large loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from parcpd.base.arithmetic import ceil_div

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


def in_parts[T](work: Callable[[slice], T], length: int, entries: int, unit: int = 1) -> list[T]:
    """Call `work` on ranges that cover `length` and start at multiples of `unit`.

    `entries` is the size of the whole job, which decides how many threads are worth waking. The
    results come in the order of their ranges.
    """
    pool, units = _pool.get(), ceil_div(length, unit)
    count = 1 if pool is None else min(pool[0], units, entries // ENTRIES_PER_THREAD)
    if pool is None or count < 2:
        return [work(slice(0, length))]
    edges = [min(length, units * part // count * unit) for part in range(count + 1)]
    first, *rest = map(slice, edges[:-1], edges[1:])
    pending = [pool[1].submit(work, part) for part in rest]
    return [work(first), *(future.result() for future in pending)]


def in_turns[T](work: Callable[[int], T], count: int, entries: int) -> list[T]:
    """`work` for each number below `count`. A thread takes the next when it is free."""
    numbers, results = itertools.count(), dict[int, T]()

    def take_turns(_: slice) -> None:
        while (number := next(numbers)) < count:
            results[number] = work(number)

    in_parts(take_turns, count, entries)
    return [results[number] for number in range(count)]


def worker_count() -> int:
    return pool[0] if (pool := _pool.get()) else 1
