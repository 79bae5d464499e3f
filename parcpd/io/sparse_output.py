"""Writing a sparse tensor's entries as text, each process its own."""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.io.formats import frostt
from parcpd.model.model_file import toolbox_header
from parcpd.parallel.shared_file import write_alone

LINES_AT_ONCE = 1 << 16


def write_entries(path: Path, tensor: SparseTensor, name: str) -> None:
    """Collective: FROSTT text, or `sptensor` text if the output's `name` ends in .txt."""
    group, entries = tensor.layout.group, tensor.own_entries()
    ends = np.max(group.all_gather([c.max(initial=0) for c in entries.indices]), axis=0) + 1
    at_end = (ends == tensor.shape) & (tensor.nonzeros > 0)
    if name.lower().endswith(".txt"):
        kind = "sptensor" if at_end.any() else "sptensor indices-start-at-one"
        opening = f"{toolbox_header(kind, tensor.shape)}{tensor.nonzeros}\n"
    else:
        opening = frostt.opening(tensor, at_end.all())

    def append() -> None:
        # A gzip file may hold several streams, one after another.
        with gzip.open(path, "ab", 4) if name.lower().endswith(".gz") else open(path, "ab") as file:
            file.writelines([opening.encode() * (group.index == 0)])
            file.writelines(_lines(entries))

    for process in range(group.size):
        write_alone(group, append, process)


def _lines(entries: Entries) -> Iterator[bytes]:
    line = "%d " * len(entries.indices) + "%r\n"
    for start in range(0, len(entries.values), LINES_AT_ONCE):
        span = slice(start, start + LINES_AT_ONCE)
        values: Array = entries.values[span]
        is_whole = (np.abs(values) < 1e15).all() and (values % 1 == 0).all()
        cells = np.empty((len(values), len(entries.indices) + 1), object)
        for mode, column in enumerate(entries.indices):
            cells[:, mode] = column[span].astype(np.int64) + 1
        cells[:, -1] = values.astype(np.int64 if is_whole else float)
        yield (line * len(values) % tuple(cells.flat)).encode()
