"""FROSTT's format: no header, and on each line the indices and the value of an entry."""

from __future__ import annotations

import numpy as np

from parcpd.errors import InputError
from parcpd.io.numbers import check_last_number, open_text, read_rows
from parcpd.io.sparse import listed
from parcpd.io.stored import Source, Stored


def arrays(source: Source) -> list[Stored]:
    with open_text(source.path) as file:
        rows = read_rows(file)
    if rows.shape[1] < 3:
        raise InputError("each line must have two or more indices and then a value")
    check_last_number(source.path)
    indices = rows[:, :-1]
    per_mode = np.where((indices == 0).any(axis=0), 0, 1)  # as SPLATT does
    base = per_mode if source.index_base is None else source.index_base
    return [listed(indices, rows[:, -1].copy(), source.shape, base)]
