"""Where a process's time goes. Layers mark their entry points; nothing is timed unless asked."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

KINDS = ("contraction", "solves", "communication", "I/O", "compilation", "other")


class Stopwatch:
    """Seconds by kind of work. Time inside nested marks goes to the innermost."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(KINDS, 0.0)
        self.kind, self.since = "other", time.perf_counter()

    def switch(self, kind: str) -> str:
        before, now = self.kind, time.perf_counter()
        self.seconds[before] += now - self.since
        self.kind, self.since = kind, now
        return before


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def timing() -> Iterator[Stopwatch]:
    stopwatch = Stopwatch()
    token = _running.set(stopwatch)
    try:
        yield stopwatch
    finally:
        stopwatch.switch("other")
        _running.reset(token)


def is_timing() -> bool:
    return _running.get() is not None


def counts_as[**P, T](kind: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    def mark(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def marked(*arguments: P.args, **keywords: P.kwargs) -> T:
            if (stopwatch := _running.get()) is None:
                return function(*arguments, **keywords)
            outer = stopwatch.switch(kind)
            try:
                return function(*arguments, **keywords)
            finally:
                stopwatch.switch(outer)

        return marked

    return mark
