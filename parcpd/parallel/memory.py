"""Refusing, before any allocation, what cannot fit in the job's memory."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from parcpd.base.errors import InputError
from parcpd.base.text import size_text
from parcpd.parallel.control_groups import memory_limits
from parcpd.parallel.group import Group

INTERPRETER_BYTES = 60e6  # Python with NumPy and MPI
MOST_PROCESSES = 1 << 24
LIMIT_VARIABLE = "PARCPD_MAX_MEMORY"
OWN_PAGES = Path("/proc/self/statm")
SLURM_UNITS = {"K": 1 << 10, "": 1 << 20, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def memory_per_process(group: Group) -> int:
    """The bytes that this process may hold in all. It can differ between processes."""
    return _chosen_limit() or min([node_memory() // group.neighbours.on_node, *_address_limits()])


def memory_for_one_process() -> int:
    """The bytes that this process may hold while the others on its node wait."""
    return _chosen_limit() or min([node_memory(), *_address_limits()])


def _chosen_limit() -> int:
    """0 if the user has set none."""
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        return 0
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B?", text.strip().upper())
    if not match or not float(match[1]):
        raise InputError(f"the memory limit must be a size such as 2GB or 500MiB; got {text!r}")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (1 + "KMGT".index(match[2])))


def has_memory(group: Group, size: float) -> bool:
    """Collective: whether every process may hold `size` bytes."""
    return all(group.all_gather(size <= memory_per_process(group)))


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
    """The end of a refusal: about the fewest processes on which the size is within `limit`."""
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
    limits = [_installed_memory() or sys.maxsize, *memory_limits()]
    cpus = os.environ.get("SLURM_CPUS_ON_NODE", "")
    for_all_cpus = _slurm_bytes("SLURM_MEM_PER_CPU") * int(cpus) if cpus.isdecimal() else 0
    if allocated := _slurm_bytes("SLURM_MEM_PER_NODE") or for_all_cpus:
        limits.append(allocated)
    return min(limits)


def _installed_memory() -> int:
    """0 if the system does not say."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0


def _slurm_bytes(variable: str) -> int:
    """A size as `--mem` takes it, in megabytes unless it has a unit. 0 if there is none."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)B?", os.environ.get(variable, "").upper())
    return int(float(match[1]) * SLURM_UNITS[match[2]]) if match else 0


def _address_limits() -> Iterator[int]:
    """What `ulimit -v` leaves for data, if it is set, as under SGE and PBS.

    Libraries, stacks and MPI map much that they never fill, which comes off the limit. What is
    resident does not, because the sizes compared with it count the interpreter and the tensor.
    """
    if sys.platform == "win32":
        return
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return
    mapped, resident = map(int, OWN_PAGES.read_text().split()[:2]) if OWN_PAGES.exists() else (0, 0)
    yield max(0, limit - (mapped - resident) * resource.getpagesize())
