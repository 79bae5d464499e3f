"""Refusing, before any allocation, what cannot fit in the job's memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from parcpd.errors import InputError, size_text
from parcpd.parallel.group import Group

INTERPRETER_BYTES = 60e6  # Python with NumPy and MPI
MOST_PROCESSES = 1 << 24
CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def memory_per_process(group: Group) -> int:
    return node_memory() // group.neighbours.on_node


def require_memory(
    group: Group, size: float, what: str, size_on: Callable[[int], float] | None = None
) -> None:
    """Collective: refuse `what`, which takes `size` bytes on the process that needs most.

    With `size_on`, its size on any number of processes, the refusal says how many would do.
    """
    with group.sharing_failure():
        if size > (limit := memory_per_process(group)):
            needs = f"{what} needs {size_text(size)} of memory per process"
            advice = _advice(size_on, group.size, limit) if size_on else ""
            raise InputError(f"{needs}, but each has {size_text(limit)}{advice}")


def _advice(size_on: Callable[[int], float], processes: int, limit: int) -> str:
    if size_on(MOST_PROCESSES) > limit:
        return "; more processes would not help, only more memory for each"
    processes += 1
    while size_on(processes) > limit:
        step = 1 << max(0, processes.bit_length() - 4)  # round counts, at most an eighth apart
        processes += step - processes % step
    return f"; {processes} processes with that much each would do"


@cache
def node_memory() -> int:
    """The node's memory, or less under a control group or a Slurm allocation."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()]
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_cpu * cpus:
        limits.append(megabytes << 20)
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controller, own = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        if name is None:
            continue
        for folder in Path(own), *Path(own).parents:
            file = CGROUPS / controller / folder.relative_to("/") / name
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)
