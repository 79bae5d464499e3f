"""The limits that Linux's control groups, and so containers, put on this process."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def memory_limits() -> Iterator[int]:
    for folder in _folders("memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            if (text := _text(folder / name)).isdigit():
                yield int(text)


@cache
def core_limit() -> float:
    """How many cores' worth of time it may use."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        older = (_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        quota, _, period = (_text(folder / "cpu.max") or " ".join(older)).partition(" ")
        if quota.isdigit() and period.isdigit():
            limits.append(int(quota) / int(period))
    return min(limits)


def _folders(controller: str) -> Iterator[Path]:
    """This process's group and those above it. In version 2, one tree has all the controllers."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in Path(own), *Path(own).parents:
                yield CGROUPS / controllers / folder.relative_to("/")


def _text(file: Path) -> str:
    return file.read_text().strip() if file.exists() else ""
