"""Turning the signals with which users and schedulers end a job into a request to stop."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

NAMES = "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGXCPU"  # Windows has two
CAUGHT = tuple(getattr(signal, name) for name in NAMES if hasattr(signal, name))
INSIST_AFTER_SECONDS = 5

_received: dict[int, float] = {}


def received() -> list[bool]:
    """For each of CAUGHT, whether it has reached this process."""
    return list(map(_received.__contains__, CAUGHT))


def catch() -> None:
    for number in CAUGHT:
        if not (number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):  # nohup
            signal.signal(number, _note)


@contextmanager
def deferring(wanted: bool = True) -> Iterator[None]:
    """Catch the signals, then restore the caller's handlers and call those that were missed."""
    handlers = {number: signal.getsignal(number) for number in CAUGHT}
    in_main = threading.current_thread() is threading.main_thread()
    # A handler that was not set from Python shows as None, and could not be put back.
    if not (wanted and in_main) or _note in handlers.values() or None in handlers.values():
        yield
        return
    catch()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        missed = [number for number in CAUGHT if _received.pop(number, None)]
    for number in missed:
        if callable(handler := handlers[number]):
            handler(number, None)


def _note(number: int, frame: FrameType | None) -> None:
    waited = time.monotonic() - _received.setdefault(number, time.monotonic())
    if number == signal.SIGINT and waited > INSIST_AFTER_SECONDS:
        raise KeyboardInterrupt
