"""One look at every entry: the norm, the gaps and any infinity."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.parallel.grid import Grid

PIECE_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Survey:
    norm: float  # over the finite entries
    missing: int
    first_infinite: tuple[int, ...] | None


def survey(grid: Grid, block: Array) -> Survey:
    flat = block.ravel(order="K")

    def look_at(part: slice) -> list[Survey]:
        starts = range(part.start, part.stop, PIECE_ENTRIES)
        return [look(flat[start : start + PIECE_ENTRIES]) for start in starts]

    pieces = [p for part in in_parts(look_at, flat.size, flat.size, PIECE_ENTRIES) for p in part]
    where = None
    if any(piece.first_infinite for piece in pieces):
        local = np.unravel_index(np.isinf(block).argmax(), block.shape)
        where = tuple(int(i) + span.start for i, span in zip(local, grid.box, strict=True))
    own = merged(pieces)
    return merged(grid.group.all_gather(Survey(own.norm, own.missing, where)))


def look(values: Array) -> Survey:
    values = values.ravel("K").astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        squares = float(np.dot(values, values))  # unlike @, it lets other threads run
    if 1e-200 < squares < math.inf:
        return Survey(math.sqrt(squares), 0, None)
    finite = values[np.isfinite(values)]
    missing, peak = int(np.isnan(values).sum()), float(np.abs(finite).max(initial=0))
    norm = peak * float(np.linalg.norm(finite / peak)) if peak else 0.0
    return Survey(norm, missing, (0,) if finite.size + missing < values.size else None)


def merged(surveys: list[Survey]) -> Survey:
    return Survey(
        math.hypot(*(part.norm for part in surveys)),
        sum(part.missing for part in surveys),
        min(filter(None, (part.first_infinite for part in surveys)), default=None),
    )
