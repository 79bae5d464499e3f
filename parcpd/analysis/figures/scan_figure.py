"""The figure of a scan of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from parcpd.analysis.figures.canvas import (
    ALERT,
    FAINT,
    MAIN,
    SECOND,
    blank,
    error_scale,
    whole_ticks,
)
from parcpd.analysis.rank_choice import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scan_figure(rows: Sequence[Row], suggested: int | None) -> Figure:
    figure, (errors, starts, core, halves) = blank(2.9, 4)
    keys = "rank", "rel_error", "held_out_error", "stability", "core_consistency"
    ranks, fitted, held, stability, consistency = (
        np.array([row[key] for row in rows], float) for key in keys
    )
    errors.plot(ranks, fitted, "o-", color=MAIN, markersize=4, label="all entries")
    errors.plot(ranks, held, "s--", color=SECOND, markersize=4, label="held out")
    error_scale(errors, [*fitted, *held])
    if held.max() > 2 > fitted.max():  # a rank that is too high can predict wildly
        errors.set_ylim(fitted.min() / 1.5 or None, 2)
    if (bounded := np.array([row["bounded"] for row in rows])).any():
        errors.plot(ranks[bounded], fitted[bounded], "x", color=ALERT, ms=9, label="bounded")
    is_squares = rows[0].get("loss", "gaussian") == "gaussian"
    errors.set_title("Relative error" if is_squares else "Root of the loss left")
    errors.legend(frameon=False)

    starts.plot(ranks, 100 * stability, "o-", color=MAIN, markersize=4)
    shared = {
        r["rank"]: 100 * r["agreeing_starts"] / r["n_starts"] for r in rows if r["shared_core"]
    }
    if shared:
        points = list(shared), list(shared.values())
        starts.plot(*points, "o", color=FAINT, fillstyle="none", label="not independent")
        starts.legend(frameon=False, handletextpad=0)
    starts.set(title="Starts that agree (%)", ylim=(-5, 105))

    core.plot(ranks, np.maximum(consistency, 0), "o-", color=MAIN, markersize=4)
    core.set(title="Core consistency (%)", ylim=(-5, 105))
    core.set_yticks(range(0, 101, 20), ["≤ 0", *map(str, range(20, 101, 20))])
    if (absent := np.isnan(consistency)).any():
        core.plot(ranks[absent], 0 * ranks[absent], "x", color=FAINT, label="not defined")
        core.legend(frameon=False, handletextpad=0, loc="center right")

    matches = np.array([row["split_half"] for row in rows], float)
    replicating = np.array([bool(row["replicates"]) for row in rows])
    halves.plot(ranks, matches, "o-", color=MAIN, markersize=4, markerfacecolor="white")
    halves.plot(ranks[replicating], matches[replicating], "o", color=MAIN, ms=4, label="replicates")
    halves.set(title="Split-half match", ylim=(-0.05, 1.05))
    halves.legend(frameon=False, handletextpad=0, loc="lower left")

    for panel in figure.axes:
        if suggested:
            panel.axvline(suggested, color="#2ca02c", alpha=0.2, linewidth=10, zorder=0)
        panel.set(xlabel="rank", xlim=(ranks[0] - 0.5, ranks[-1] + 0.5))
        whole_ticks(panel.xaxis)
    figure.suptitle(f"Suggested rank: {suggested or 'none'}")
    return figure
