"""Sizing threads to the cores that a process has to itself."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from parcpd.kernels.workers import workers
from parcpd.parallel.group import Group, own_cores

USER_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_sized = ContextVar("sized", default=False)


def thread_count(group: Group) -> int:
    """The user's setting if there is one, and otherwise this process's share of its cores."""
    share = max(1, len(own_cores()) // group.neighbours.on_cores)
    allowed = min((pool["num_threads"] for pool in _blas(len(sys.modules)).info()), default=share)
    return allowed if any(map(os.environ.get, USER_SETTINGS)) else min(allowed, share)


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
        with workers(thread_count(group)), _blas(len(sys.modules)).limit(limits=1):
            yield
    finally:
        _sized.reset(token)


@lru_cache(maxsize=1)
def _blas(modules_loaded: int) -> ThreadpoolController:
    """The search is slow, so it is repeated only after an import may have loaded another BLAS."""
    return ThreadpoolController().select(user_api="blas")
