"""Sizing threads to the cores that a process has to itself."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from parcpd.kernels.workers import workers
from parcpd.parallel.control_groups import core_limit
from parcpd.parallel.group import Group, own_cores

USER_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_sized = ContextVar("sized", default=False)


class _BlasLimit:
    """BLAS has one setting for the whole process, so calls that overlap in time share its limit.

    The first to begin notes the caller's setting, and the last to end restores it.
    """

    def __init__(self) -> None:
        self.lock, self.restore = threading.Lock(), ExitStack()
        self.calls = 0
        self.callers_threads: int | None = None

    def __enter__(self) -> int | None:
        with self.lock:
            if self.calls == 0:
                blas = _blas(len(sys.modules))
                counts = [pool["num_threads"] for pool in blas.info()]
                self.callers_threads = min(counts, default=None)
                self.restore.enter_context(blas.limit(limits=1))
            self.calls += 1
            return self.callers_threads

    def __exit__(self, *failure: object) -> None:
        with self.lock:
            self.calls -= 1
            if self.calls == 0:
                self.restore.close()


_one_blas_thread = _BlasLimit()


def thread_count(group: Group) -> int:
    """The user's setting if there is one, and otherwise this process's share of its cores."""
    neighbours = group.neighbours
    share = max(
        1, int(min(len(own_cores()) / neighbours.on_cores, core_limit() / neighbours.on_node))
    )
    with _one_blas_thread as callers_threads:
        allowed = callers_threads or share
    settings = {name: text for name in USER_SETTINGS if (text := os.environ.get(name))}
    if not settings:
        return min(allowed, share)
    loaded = [pool["internal_api"].upper() for pool in _blas(len(sys.modules)).info()]
    if loaded and any(f"{name}_NUM_THREADS" in settings for name in ("OMP", *loaded)):
        return allowed
    # The setting is another library's, or the BLAS is one that cannot be asked, as Accelerate.
    counts = [int(text) for text in settings.values() if text.isdecimal() and int(text)]
    return min([allowed, *counts])


@contextmanager
def sized_threads(group: Group) -> Iterator[None]:
    """Run BLAS and the kernels on one set of threads, and restore the caller's settings after.

    BLAS gets one thread per call, as its own idle threads would spin on the workers' cores.
    """
    if _sized.get():
        yield
        return
    token = _sized.set(True)
    try:
        with _one_blas_thread, workers(thread_count(group)):
            yield
    finally:
        _sized.reset(token)


@lru_cache(maxsize=1)
def _blas(modules_loaded: int) -> ThreadpoolController:
    """The search is slow, so it is repeated only after an import may have loaded another BLAS."""
    return ThreadpoolController().select(user_api="blas")
