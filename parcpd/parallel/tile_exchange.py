"""Moving a tensor between the processes' blocks and a file's tiles, so that each has one handler.

Each process has a run of the tiles, and handles one of them in each round. The tiles of a round
then lie all over the tensor, so that every block takes an even part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from parcpd.base.partition import box_shape, overlap, share, shifted
from parcpd.base.progress import in_steps
from parcpd.base.types import Array, Box
from parcpd.parallel.grid import Grid

type Spans = Sequence[Sequence[slice]]  # for each mode, the spans that the tiles have


def read_tiles(grid: Grid, spans: Spans, read: Callable[[Box, Array], None], block: Array) -> None:
    """Collective: fill the blocks. `read` fills an array with one tile."""
    for tile, in_tile, in_block in _rounds(grid, spans, "reading"):
        values = np.empty(box_shape(tile), block.dtype)
        with grid.group.sharing_failure():
            if values.size:
                read(tile, values)
        _move(grid, values, in_tile, block, in_block)


def write_tiles(
    grid: Grid, spans: Spans, write: Callable[[Box, Array], None], block: Array
) -> None:
    """Collective: call `write` with each tile, on one process."""
    for tile, in_tile, in_block in _rounds(grid, spans, "writing"):
        values = np.empty(box_shape(tile), block.dtype)
        _move(grid, block, in_block, values, in_tile)
        with grid.group.sharing_failure():
            if values.size:
                write(tile, values)


def _rounds(grid: Grid, spans: Spans, step: str) -> Iterator[tuple[Box, list[Box], list[Box]]]:
    """This process's tile; each process's part of it; and the part of each one's in this block."""
    group, nothing = grid.group, (slice(0, 0),) * len(spans)
    blocks = [grid.box_of(process) for process in range(group.size)]
    counts = tuple(map(len, spans))
    numbers = [
        range(math.prod(counts))[share(math.prod(counts), group.size, process)]
        for process in range(group.size)
    ]

    def tile(number: int) -> Box:
        return tuple(
            own[int(k)] for own, k in zip(spans, np.unravel_index(number, counts), strict=True)
        )

    for turn in in_steps(step, range(len(numbers[0])), len(numbers[0])):
        tiles = [tile(own[turn]) if turn < len(own) else nothing for own in numbers]
        own = tiles[group.index]
        in_tile = [shifted(overlap(own, block), own, -1) for block in blocks]
        yield own, in_tile, [shifted(overlap(each, grid.box), grid.box, -1) for each in tiles]


def _move(grid: Grid, source: Array, sent: list[Box], target: Array, received: list[Box]) -> None:
    counts, arriving = (
        np.array([math.prod(box_shape(box)) for box in boxes]) for boxes in (sent, received)
    )
    entries = np.concatenate([source[box].ravel() for box in sent])
    if grid.group.size > 1:
        entries = grid.group.exchange(entries, counts, arriving)
    for box, part in zip(received, np.split(entries, np.cumsum(arriving)[:-1]), strict=True):
        if part.size:
            target[box] = part.reshape(box_shape(box))
