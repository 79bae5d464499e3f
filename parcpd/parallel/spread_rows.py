"""Writing and reading, through process 0, arrays whose rows no process holds all of."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from parcpd.base.archive import Member
from parcpd.base.types import Array
from parcpd.parallel import long_rows
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group
from parcpd.parallel.long_rows import keep_rows


class SpreadRows:
    """The factors of some modes, one below another, after any leading axes that they share.

    `parts` are this process's rows of each. Only work that is `served` may read it.
    """

    def __init__(self, layout: Grid, parts: dict[int, Array]) -> None:
        self.layout, self.parts = layout, parts
        *leading, _, width = next(iter(parts.values())).shape
        self.shape = (*leading, sum(layout.shape[mode] for mode in parts), width)
        self.serial_number = next(layout.group.serial_numbers)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.concatenate(list(self.pieces()), dtype=dtype).reshape(self.shape)

    def pieces(self) -> Iterator[Array]:
        """On process 0: some rows at a time, in C order."""
        step = max(1, long_rows.PIECE_NUMBERS // self.shape[-1])
        for leading in np.ndindex(self.shape[:-2]):
            for mode in self.parts:
                for start in range(0, self.layout.shape[mode], step):
                    request = leading, mode, start, min(step, self.layout.shape[mode] - start)
                    self.layout.group.broadcast((self.serial_number, request))
                    yield self.piece(*request)

    def piece(self, leading: tuple[int, ...], mode: int, start: int, count: int) -> Array:
        """Collective."""
        layout, rows = self.layout, np.zeros((count, self.shape[-1]))
        if layout.slabs[mode].index == 0:
            own = self.parts[mode][leading]
            keep_rows(rows, slice(start, start + count), own, layout.box[mode].start)
        return layout.group.sum(rows)


def served[T](group: Group, arrays: Iterable[Any], work: Callable[[], T]) -> T:
    """Collective: process 0 does `work`, while the others send what it reads of the `arrays`."""
    known = {array.serial_number: array for array in arrays if isinstance(array, SpreadRows)}

    def leading() -> T:
        try:
            return work()
        finally:
            group.broadcast(None)

    while group.index and (request := group.broadcast(None)):
        known[request[0]].piece(*request[1])
    return group.from_root(leading)


def own_part(group: Group, member: Member, lengths: Sequence[int], box: Sequence[slice]) -> Array:
    """Collective: this process's rows of such an array in a file, which process 0 has open."""
    *leading, total, width = member.shape
    out = np.empty((math.prod(leading), sum(span.stop - span.start for span in box), width))
    step, rows = max(1, long_rows.PIECE_NUMBERS // width), len(out) * total
    pieces = member.pieces(step)
    for start in range(0, rows, step):
        piece = group.from_root(pieces.__next__)
        for layer in range(start // total, (start + len(piece) - 1) // total + 1):
            first, place = layer * total, 0
            for length, span in zip(lengths, box, strict=True):
                keep_rows(out[layer, place:], span, piece, start - first)
                first, place = first + length, place + span.stop - span.start
    return out.reshape(*leading, -1, width) if out.size else out.reshape(*leading, 0, width)
