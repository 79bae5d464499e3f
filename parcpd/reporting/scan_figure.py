"""The figure of a scan of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from parcpd.diagnostics.rank_choice import Row
from parcpd.reporting.canvas import FAINT, MAIN, SECOND, blank, error_scale, whole_ticks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scan_figure(rows: Sequence[Row], suggested: int) -> Figure:
    figure, (errors, starts, core) = blank(3.1, 3)
    keys = "rank", "rel_error", "held_out_error", "stability", "core_consistency"
    ranks, fitted, held, stability, consistency = (
        np.array([row[key] for row in rows], float) for key in keys
    )
    errors.plot(ranks, fitted, "o-", color=MAIN, markersize=4, label="all entries")
    errors.plot(ranks, held, "s--", color=SECOND, markersize=4, label="held out")
    error_scale(errors, [*fitted, *held])
    if held.max() > 2 > fitted.max():  # a rank that is too high can predict wildly
        errors.set_ylim(fitted.min() / 1.5 or None, 2)
    errors.set_title("Relative error")
    errors.legend(frameon=False)

    starts.plot(ranks, 100 * stability, "o-", color=MAIN, markersize=4)
    starts.set(title="Starts that agree (%)", ylim=(-5, 105))

    core.plot(ranks, np.maximum(consistency, 0), "o-", color=MAIN, markersize=4)
    core.set(title="Core consistency (%)", ylim=(-5, 105))
    core.set_yticks(range(0, 101, 20), ["≤ 0", *map(str, range(20, 101, 20))])
    if (absent := np.isnan(consistency)).any():
        core.plot(ranks[absent], 0 * ranks[absent], "x", color=FAINT, label="not defined")
        core.legend(frameon=False, handletextpad=0, loc="center right")

    for panel in figure.axes:
        panel.axvline(suggested, color="#2ca02c", alpha=0.2, linewidth=10, zorder=0)
        panel.set(xlabel="rank", xlim=(ranks[0] - 0.5, ranks[-1] + 0.5))
        whole_ticks(panel.xaxis)
    figure.suptitle(f"Suggested rank: {suggested}")
    return figure
