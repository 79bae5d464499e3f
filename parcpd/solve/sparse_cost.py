"""What the busiest process holds and sends when a sparse tensor is laid over a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Shape
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.parallel.sparse_grid import claims, destinations
from parcpd.solve import cost

SECONDS_PER_SPARSE_FLOP = 1 / 100e9


@dataclass(frozen=True)
class Load:
    nonzeros: int
    rows: Shape  # of each factor
    borrowed: float  # rows, over all the modes, whose sums it sends to their owners
    lent: float  # rows that it sends to those who borrow them

    @classmethod
    def of(cls, tensor: SparseTensor, dims: Shape) -> Load:
        """Collective: it makes the cuts and chooses the owners as so many processes would."""
        group, processes = tensor.layout.group, math.prod(dims)
        indices = tensor.own_entries().indices
        places = destinations(group, indices, tensor.shape, dims)
        rows, borrowed, lent = [], np.zeros(processes), np.zeros(processes)
        for column, length in zip(indices, tensor.shape, strict=True):
            pairs = np.unique(np.concatenate(group.all_gather(np.unique(places * length + column))))
            holders, held = np.divmod(pairs, length)
            best = np.arange(length) % processes
            np.maximum.at(best, held, claims(held, holders, processes))
            owners = best % processes
            is_borrowed = owners[held] != holders
            own = np.bincount(holders[is_borrowed], minlength=processes)
            rows.append(int((own + np.bincount(owners, minlength=processes)).max()))
            borrowed += own
            lent += np.bincount(owners[held[is_borrowed]], minlength=processes)
        busiest, counts = np.argmax(borrowed + lent), np.bincount(places, minlength=processes)
        return cls(int(group.sum(counts).max()), tuple(rows), borrowed[busiest], lent[busiest])

    @classmethod
    def at_random(cls, shape: Shape, nonzeros: int, dims: Shape) -> Load:
        """Of n rows, k random entries touch n (1 - exp(-k / n))."""
        processes = math.prod(dims)
        own, rows, borrowed = ceil_div(nonzeros, processes), [], 0.0
        for length, parts in zip(shape, dims, strict=True):
            touched = -length / parts * math.expm1(-own * parts / length)
            others = max(0, touched + length / processes * math.expm1(-nonzeros / length))
            rows.append(math.ceil(length / processes + others))
            borrowed += others
        return cls(own, tuple(rows), borrowed, borrowed)

    def traffic(self, rank: int, processes: int, by_row: bool) -> cost.Traffic:
        order = len(self.rows)
        sums = cost.traffic_of([], [(rank * rank, processes)] * order, rank, processes)
        words = rank * (self.borrowed * (rank + 1 if by_row else 1) + self.lent)
        exchanges = 2 * order * (processes > 1)
        messages = exchanges * min(processes - 1, self.borrowed)
        seconds = words * cost.SECONDS_PER_WORD + messages * cost.SECONDS_PER_MESSAGE
        return cost.Traffic(
            sums.words + words, sums.collectives + exchanges, sums.seconds + seconds
        )
