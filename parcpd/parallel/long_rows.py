"""Work on a matrix of which each process holds the rows of its block, and none holds all."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from parcpd.base.types import Array
from parcpd.parallel.grid import Grid

LONG_ROWS = 1 << 16  # a matrix with fewer is as soon put together on every process
PIECE_NUMBERS = 1 << 19
CHOLESKY_ROUNDS = (
    6  # each lowers the condition number a millionfold, and the last removes the shift
)


def drawn_rows(layout: Grid, mode: int, width: int, draw: Callable[[tuple], Array]) -> Array:
    """This process's rows of one random matrix, whose others it draws and drops."""
    length, span, step = layout.shape[mode], layout.box[mode], max(1, PIECE_NUMBERS // width)
    if length <= step or not isinstance(span, slice):
        return layout.rows_of(mode, draw((length, width)))
    rows = np.empty((span.stop - span.start, width))
    for start in range(0, length, step):
        keep_rows(rows, span, draw((min(step, length - start), width)), start)
    return rows


def keep_rows(rows: Array, span: slice, piece: Array, start: int) -> None:
    """Copy to `rows`, which are those of `span`, what they share with a piece from row `start`."""
    low, high = max(span.start, start), min(span.stop, start + len(piece))
    if low < high:
        rows[low - span.start : high - span.start] = piece[low - start : high - start]


def orthonormal(layout: Grid, mode: int, rows: Array) -> Array:
    """Collective: the Q of a QR decomposition, the same on every process that has a row.

    Rounding alone sets the directions beyond the matrix's rank, so one process's result serves all.
    `rows` may be overwritten.
    """
    if layout.shape[mode] <= LONG_ROWS:
        whole = layout.group.broadcast_array(np.linalg.qr(layout.all_rows(mode, rows)).Q)
        return layout.rows_of(mode, whole)
    rows, identity = layout.slabs[mode].broadcast_array(rows), np.eye(rows.shape[1])
    for _ in range(CHOLESKY_ROUNDS):
        gram = layout.group.broadcast(layout.inner(mode, rows, rows))
        is_near = np.linalg.norm(gram - identity) < 0.1
        shift = 0 if is_near else 1e-13 * gram.trace() + 1e-300
        inverse = np.linalg.inv(np.linalg.cholesky(gram + shift * identity)).T
        for part in np.array_split(rows, rows.size // PIECE_NUMBERS + 1):
            part[...] = part @ inverse
        if is_near:
            break
    return layout.slabs[mode].broadcast_array(rows)


def column_signs(layout: Grid, mode: int, rows: Array, tie: float) -> Array:
    """Collective: the sign of each column's first entry that is within `tie` of the largest."""
    group, length = layout.group, layout.shape[mode]
    peaks = group.maximum(np.maximum(rows.max(axis=0, initial=0), -rows.min(axis=0, initial=0)))
    span = layout.box[mode]
    places = np.arange(span.start, span.stop) if isinstance(span, slice) else span
    # The earliest entry has the highest score, and an odd one is negative.
    scores = np.zeros(len(peaks))
    for r, column in enumerate(rows.T):
        near = np.flatnonzero(np.abs(column) >= (1 - tie) * peaks[r])
        scores[r] = (2 * (length - places[near].astype(float)) + (column[near] < 0)).max(initial=0)
    return 1 - 2 * (group.maximum(scores) % 2)
