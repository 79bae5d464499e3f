"""One look at every entry: the norm, the number of NaNs and any infinity."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.base.devices import on_gpu, piece_size
from parcpd.base.partition import shifted, stored_windows
from parcpd.base.types import Array, Box
from parcpd.kernels.workers import in_parts
from parcpd.parallel.grid import Grid

PIECE_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Summary:
    norm: float  # over the finite entries
    missing: int
    first_infinite: tuple[int, ...] | None


def summarise(grid: Grid, block: Array) -> Summary:
    """Collective: the summary of the whole tensor."""
    windows = list(stored_windows(block, piece_size(block, PIECE_ENTRIES)))

    def of_windows(part: slice) -> Summary:
        return merged([summary_of(block[w], w) for w in windows[part]])

    own = merged(in_parts(of_windows, len(windows), 0 if on_gpu(block) else block.size))
    if own.first_infinite is not None:
        place = shifted(tuple(slice(i, i) for i in own.first_infinite), grid.box)
        own = Summary(own.norm, own.missing, tuple(span.start for span in place))
    return merged(grid.group.all_gather(own))


def summary_of(piece: Array, box: Box) -> Summary:
    """Of the entries that lie in `box`."""
    values = piece.ravel("K").astype(np.float64, copy=False)
    missing = 0
    with np.errstate(all="ignore"):
        squares = float(np.dot(values, values))  # unlike @, it lets other threads run
        if math.isnan(squares):
            missing = int(np.count_nonzero(np.isnan(values)))
            sizes = np.fmax(np.abs(values), 0)  # fmax passes over NaN
            squares = float(np.dot(sizes, sizes))
    if 1e-200 < squares < math.inf:
        return Summary(math.sqrt(squares), missing, None)
    finite = values[np.isfinite(values)]
    peak = float(np.abs(finite).max()) if finite.size else 0.0
    norm = peak * float(np.linalg.norm(finite / peak)) if peak else 0.0
    if finite.size + missing == values.size:
        return Summary(norm, missing, None)
    index = np.unravel_index(int(np.isinf(piece).argmax()), piece.shape)
    return Summary(norm, missing, tuple(int(i) + s.start for i, s in zip(index, box, strict=True)))


def merged(summaries: list[Summary]) -> Summary:
    return Summary(
        math.hypot(*(part.norm for part in summaries)),
        sum(part.missing for part in summaries),
        min(filter(None, (part.first_infinite for part in summaries)), default=None),
    )
