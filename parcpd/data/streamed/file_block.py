"""One process's block of a file, read a tile at a time while the last one is worked on."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape
from parcpd.base.progress import in_steps
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box, Shape
from parcpd.kernels.buffers import aligned_empty

TILE_ENTRIES = 1 << 21
RUN_ENTRIES = 1 << 15  # that lie together in the file; a disk reads shorter runs slowly
# A tile's result is the rank over this times its own size, and so are its weights.
DEPTH = 64


def tile_bytes(itemsize: int) -> int:
    """Two tiles, and the part of the file that is mapped."""
    return 3 * TILE_ENTRIES * itemsize


def refuse_streamed(what: str) -> NoReturn:
    raise InputError(
        f"{what} cannot be used on a tensor that is streamed from its file; hold it in memory, "
        "with more processes or with select and storage='dense'"
    )


@dataclass(frozen=True)
class FileBlock:
    """It has the attributes of a contiguous array, and gives a copy of any box."""

    shape: Shape
    dtype: np.dtype
    fortran: bool
    read: Callable[[Box, Array], None]
    chunks: Shape
    spans: Callable[[int, slice, int], list[slice]]  # cuts a mode's span at multiples of a side

    piece_scale = 2  # each read has a cost of its own

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> Any:
        return SimpleNamespace(c_contiguous=not self.fortran)

    @property
    def strides(self) -> Shape:
        faster = (self.shape[:k] if self.fortran else self.shape[k + 1 :] for k in range(self.ndim))
        return tuple(self.itemsize * math.prod(lengths) for lengths in faster)

    @property
    def box(self) -> Box:
        return tuple(slice(0, length) for length in self.shape)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse_streamed("this")

    def __getitem__(self, box: Box) -> Array:
        out = aligned_empty(box_shape(box), self.dtype, self.fortran)
        if out.size:
            self.read(box, out)
        return out

    def tiles(
        self, contracted: Collection[int] = (), box: Box | None = None
    ) -> Iterator[tuple[Box, Array]]:
        """Cover `box` for a pass that contracts those modes. A tile may be changed, not kept."""
        step, box = -1 if self.fortran else 1, box or self.box
        sides = self._sides(contracted, box_shape(box))
        spans = [self.spans(k, box[k], side) for k, side in enumerate(sides)]
        boxes = [tile[::step] for tile in product(*spans[::step])]
        most = math.prod(max((s.stop - s.start for s in own), default=0) for own in spans)
        buffers = [aligned_empty((most,), self.dtype) for _ in boxes[:2]]

        def fetch(number: int) -> Array:
            shape = box_shape(boxes[number])
            order: Any = "F" if self.fortran else "C"
            out = buffers[number % 2][: math.prod(shape)].reshape(shape, order=order)
            self.read(boxes[number], out)
            return out

        with ThreadPoolExecutor(1) as reader:
            coming = [reader.submit(fetch, 0)] if boxes else []
            for number, tile in enumerate(in_steps("reading", boxes, len(boxes))):
                values = counts_as("I/O")(coming.pop().result)()
                if number + 1 < len(boxes):
                    coming.append(reader.submit(fetch, number + 1))
                yield tile, values

    def _sides(self, contracted: Collection[int], lengths: Shape) -> list[int]:
        """Whole chunks, in long runs, and deep in both the contracted modes and the others."""
        sides, fastest_first = (
            list(self.chunks),
            list(range(self.ndim))[:: 1 if self.fortran else -1],
        )

        def grow(modes: list[int], wanted: int) -> None:
            for mode in modes:
                held = [min(side, max(1, n)) for side, n in zip(sides, lengths, strict=True)]
                times = min(
                    wanted // math.prod(held[k] for k in modes), TILE_ENTRIES // math.prod(held)
                )
                sides[mode] *= max(1, min(times, ceil_div(lengths[mode], sides[mode]) + 1))

        grow(fastest_first, RUN_ENTRIES)
        for is_contracted in True, False:
            grow([k for k in fastest_first if (k in contracted) == is_contracted], DEPTH)
        grow(fastest_first, TILE_ENTRIES)
        return sides
