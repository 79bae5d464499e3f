"""The guard that opens every public call."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from parcpd.base import signals
from parcpd.base.errors import InputError
from parcpd.parallel.digest import Digest, digest
from parcpd.parallel.group import Group
from parcpd.parallel.runtime import mpi
from parcpd.parallel.threads import sized_threads


@contextmanager
def collective(group: Group, defer_signals: bool = False, /, **arguments: Any) -> Iterator[None]:
    """Run a call on all of `group`, with its threads sized and, if asked, signals deferred.

    It refuses `arguments` that differ between processes. A check that reads nothing else then
    fails on all of them or on none, so only work on a process's own block or files needs
    `Group.sharing_failure`.
    """
    if group.size > 1:
        _require_calling_thread(group)
        group.require_everyone()
        _require_same_arguments(group, arguments)
    with signals.deferring(defer_signals), sized_threads(group):
        yield


def _require_calling_thread(group: Group) -> None:
    """Threads take turns differently on each process, so their messages would cross."""
    if threading.current_thread() not in (group.thread, threading.main_thread()):
        raise InputError(
            "a call on several processes cannot come from a pool of threads; make it from the main "
            "thread, or give each thread its own communicator (comm=)"
        )
    is_beside_others = threading.current_thread() is not threading.main_thread()
    if (
        is_beside_others
        and not mpi().Is_thread_main()
        and mpi().Query_thread() < mpi().THREAD_MULTIPLE
    ):
        raise InputError("for calls from several threads, import mpi4py.MPI before any parcpd call")


def _require_same_arguments(group: Group, arguments: dict[str, Any]) -> None:
    with group.sharing_failure():
        own = {name: digest(value) for name, value in arguments.items()}
    first: dict[str, Digest] = group.broadcast(own)
    with group.sharing_failure():
        if own.keys() != first.keys():
            raise InputError(f"process {group.index} is making another call than process 0")
        for name, value in own.items():
            if not value.matches(first[name]):
                shown = (
                    ""
                    if value.text == first[name].text
                    else (
                        f": process 0 has {first[name].text:.60}, "
                        f"and process {group.index} has {value.text:.60}"
                    )
                )
                raise InputError(f"every process must pass the same {name}{shown}")
