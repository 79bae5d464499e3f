"""The table of `--profile`."""

from __future__ import annotations

from statistics import fmean

from parcpd.base.stopwatch import KINDS, Stopwatch
from parcpd.cli import common


def spread(stopwatch: Stopwatch) -> dict[str, dict[str, float]]:
    """Collective: the least, mean and greatest seconds over the processes, by kind of work."""
    everyone = common.world().all_gather(stopwatch.seconds)
    columns = {kind: [seconds[kind] for seconds in everyone] for kind in KINDS}
    return {k: {"min": min(s), "mean": fmean(s), "max": max(s)} for k, s in columns.items()}


def table(profile: dict[str, dict[str, float]]) -> str:
    total = sum(row["mean"] for row in profile.values())
    lines = [f"{'seconds':14}{'min':>10}{'mean':>10}{'max':>10}{'share':>8}"]
    for kind, row in profile.items():
        figures = "".join(f"{seconds:10.3f}" for seconds in row.values())
        lines.append(f"{kind:14}{figures}{row['mean'] / total:8.0%}")
    return "\n".join(lines)
