"""Reduce-scatter and all-gather in which each of p processes sends (p - 1) / p of the matrix.

Both take ceil(log2(p)) messages, for any p. MPI's own may route a short matrix through one
process, which then sends several times as much.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from parcpd.model import Array
from parcpd.partition import share

Round = tuple[int, int, slice, slice]


def sum_and_divide(comm: Any, matrix: Array) -> Array:
    own, rounds = _schedule(len(matrix), comm.size, comm.rank)
    turned = _turned(matrix, own.start)
    for ahead, behind, far, near in rounds:
        theirs = np.empty_like(turned[near])
        comm.Sendrecv(turned[far], ahead, recvbuf=theirs, source=behind)
        turned[near] += theirs
    return turned[: own.stop - own.start]


def join(comm: Any, part: Array, rows: int) -> Array:
    own, rounds = _schedule(rows, comm.size, comm.rank)
    turned = np.empty((rows, part.shape[1]))
    turned[: len(part)] = part
    for ahead, behind, far, near in reversed(rounds):
        comm.Sendrecv(turned[near], behind, recvbuf=turned[far], source=ahead)
    return _turned(turned, rows - own.start)


def _turned(matrix: Array, first: int) -> Array:
    """A copy in C order that begins at row `first` and wraps around."""
    return np.concatenate((matrix[first:], matrix[:first]), out=np.empty(matrix.shape))


@lru_cache(maxsize=256)
def _schedule(rows: int, size: int, index: int) -> tuple[slice, list[Round]]:
    """A process's rows, and the rounds in which it hands on the far half of the shares it holds.

    Rounds count rows from the process's own. Its `far` rows are the `near` ones of `ahead`.
    """
    own = share(rows, size, index)
    rounds = []
    held = size

    def edge(shares: int) -> int:
        return share(rows, size, index + shares).start - own.start

    while held > 1:
        kept = (held + 1) // 2
        far, near = slice(edge(kept), edge(held)), slice(0, edge(held - kept))
        rounds.append(((index + kept) % size, (index - kept) % size, far, near))
        held = kept
    return own, rounds
