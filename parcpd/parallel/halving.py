"""Reduce-scatter and allgather in which each of p processes sends (p - 1) / p of the matrix.

They are recursive halving and its reverse, on a ring so that p need not be a power of two. Both
take ceil(log2(p)) messages. MPI's own may route a short matrix through one process, which then
sends several times as much.

The rows are divided into p shares, and each process rotates the matrix so that its own share comes
first. In a round of the reduce-scatter, a process that holds partial sums of h shares keeps the
first k = ceil(h / 2). It sends the other h - k to the process k places ahead, for which they are
the first h - k, and adds in those that come from k places behind. At h = 1 its share is complete.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.partition import share
from parcpd.base.types import Array


class Round(NamedTuple):
    """This process's `far` rows are the `near` rows of `ahead`. Both index the rotated matrix."""

    ahead: int
    behind: int
    far: slice
    near: slice


def reduce_scatter(comm: Any, matrix: Array) -> Array:
    """This process's share of the rows of the sum of all processes' matrices."""
    own, rounds = _schedule(len(matrix), comm.size, comm.rank)
    rotated = _rotated(matrix, own.start)
    for ahead, behind, far, near in rounds:
        theirs = np.empty_like(rotated[near])
        comm.Sendrecv(rotated[far], ahead, recvbuf=theirs, source=behind)
        rotated[near] += theirs
    return rotated[: own.stop - own.start]


def allgather_rows(comm: Any, part: Array, rows: int) -> Array:
    """The matrix of `rows` rows of which each process has its share as `part`."""
    own, rounds = _schedule(rows, comm.size, comm.rank)
    rotated = np.empty((rows, part.shape[1]))
    rotated[: len(part)] = part
    for ahead, behind, far, near in reversed(rounds):
        comm.Sendrecv(rotated[near], behind, recvbuf=rotated[far], source=ahead)
    return _rotated(rotated, rows - own.start)


def _rotated(matrix: Array, first: int) -> Array:
    """A copy in C order that begins at row `first` and wraps around."""
    return np.concatenate((matrix[first:], matrix[:first]), out=np.empty(matrix.shape))


@lru_cache(maxsize=256)
def _schedule(rows: int, size: int, index: int) -> tuple[slice, list[Round]]:
    """The rows of process `index`, and its rounds of the reduce-scatter."""
    own = share(rows, size, index)

    def rows_in_first(shares: int) -> int:
        return share(rows, size, index + shares).start - own.start

    rounds = []
    held = size
    while held > 1:
        kept = ceil_div(held, 2)
        far = slice(rows_in_first(kept), rows_in_first(held))
        near = slice(0, rows_in_first(held - kept))
        rounds.append(Round((index + kept) % size, (index - kept) % size, far, near))
        held = kept
    return own, rounds
