"""FROSTT's format: no header, and on each line the indices and the value of an entry."""

from __future__ import annotations

import numpy as np

from parcpd.errors import InputError
from parcpd.io.numbers import IF_WHOLE, open_text, read_rows, unended_tail
from parcpd.io.sparse import listed
from parcpd.io.stored import Source, Stored


def arrays(source: Source) -> list[Stored]:
    with open_text(source.path) as file:
        rows = read_rows(file)
    if rows.shape[1] < 3:
        raise InputError("each line must have two or more indices and then a value")
    if unended_tail(source.path):  # with no count of entries, the only sign of a cut
        raise InputError(f"it looks truncated, as its last line has no end; {IF_WHOLE}")
    indices = rows[:, :-1]
    per_mode = np.where((indices == 0).any(axis=0), 0, 1)  # as SPLATT does
    base = per_mode if source.index_base is None else source.index_base
    return [listed(indices, rows[:, -1].copy(), source.shape, base)]
