"""What every format hands over: arrays that know their shape, and are read on demand."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.errors import InputError
from parcpd.base.partition import WINDOW_ENTRIES, share, window_sides
from parcpd.base.progress import in_steps
from parcpd.base.text import size_text
from parcpd.base.types import Array, Box, Shape
from parcpd.data.create import converted, working_dtype
from parcpd.data.sparse.entries import Entries, fill
from parcpd.io.selection import Selection, between, everything, take
from parcpd.kernels.workers import in_parts
from parcpd.model.axis import Axis
from parcpd.parallel.group import Group
from parcpd.parallel.memory import memory_for_one_process

READ_BYTES = 1 << 16  # HDF5's buffer, and about what Linux reads around a page
PICKLED = "it holds pickled objects, which parcpd never loads"


class HoldsModel(InputError):
    def __init__(self, text: str = "it holds a model, not a tensor") -> None:
        super().__init__(text)


@dataclass(frozen=True)
class Source:
    """A file, and what the user says about it. `closing` ends when the reading does."""

    path: Path
    variable: str | None = None
    format: str | None = None
    shape: Shape | None = None
    order: str | None = None
    index_base: int | None = None
    sheet: str | None = None
    concat: int | str | None = None
    files: tuple[Path, ...] = ()  # where a list or a pattern names several
    modes: list[str] | None = None
    count: bool | None = None
    missing_values: list[str] | None = None
    unlisted: str | None = None
    storage: str | None = None
    group: Group | None = None  # the processes that read a part each, where the format allows
    closing: ExitStack = field(default_factory=ExitStack)


@dataclass(kw_only=True)
class Header:
    shape: Shape
    dtype: np.dtype
    name: str = ""
    fortran: bool = False
    axes: tuple[Axis, ...] = ()
    own_selection: Selection | None = None
    by_block: bool = False  # else one process reads it, and scatters it
    files: tuple[Path, ...] = ()  # that hold its entries, where the source may only name them
    unlisted: str | None = None  # what the other entries are, if it is a list of some
    chunks: Shape | None = None  # the parts of it that can only be read whole
    spare: int = 0  # the bytes that reading takes, beside the result

    @property
    def kept(self) -> Selection:
        return self.own_selection or everything(self.shape)

    def tile_spans(self, selection: Selection) -> list[list[slice]]:
        """For each mode, the runs of the selection that are read at once."""
        pairs = zip(selection, self._tile(), strict=True)
        return [[place for place, _, _ in runs(*pair)] for pair in pairs]

    def times_read(self, selection: Selection, grid: Shape) -> float:
        """How often an average chunk is read, if each process reads all that its block touches."""
        times = 1.0
        for indices, chunk, parts in zip(selection, self.chunks or (), grid, strict=False):
            shares = (indices[share(len(indices), parts, part)] for part in range(parts))
            touched = sum(len(list(runs(own, chunk))) for own in shares if parts > 1)
            times *= touched / len(list(runs(indices, chunk))) if parts > 1 else 1
        return times

    def _tile(self) -> list[int]:
        """The shape to read at once: enough whole chunks to fill a window, fastest modes first."""
        tile = list(self.chunks or [1] * len(self.shape))
        for mode in range(len(tile))[:: 1 if self.fortran else -1]:
            fitting = WINDOW_ENTRIES // math.prod(tile)
            tile[mode] *= max(1, min(fitting, ceil_div(self.shape[mode], tile[mode])))
        return tile


class Stored(Header, ABC):
    def header(self) -> Header:
        """The part that can be sent to another process."""
        return Header(**{name: getattr(self, name) for name in Header.__dataclass_fields__})

    @abstractmethod
    def read_into(self, selection: Selection, out: Array) -> None: ...

    @abstractmethod
    def count_missing(self, selection: Selection) -> int: ...

    def whole(self) -> Array:
        require_room(8 * math.prod(self.shape))
        out = np.empty(self.shape, working_dtype(self.dtype))
        self.read_into(everything(self.shape), out)
        return out


@dataclass(kw_only=True)
class Tiled(Stored):
    """An array of which `read` gives any box. It is asked for each chunk once."""

    read: Callable[[Box], Array]

    def __post_init__(self) -> None:
        if self.chunks:  # packed, unpacked and converted
            self.spare += 3 * math.prod(self.chunks) * self.dtype.itemsize

    def read_into(self, selection: Selection, out: Array) -> None:
        for place, values in self._pieces(selection):
            _copy(*(part.T if self.fortran else part for part in (values, out[place])))

    def count_missing(self, selection: Selection) -> int:
        pieces = (converted(values, np.dtype(float)) for _, values in self._pieces(selection))
        return sum(int(np.isnan(piece).sum()) for piece in pieces)

    def _pieces(self, selection: Selection) -> Iterator[tuple[Box, Array]]:
        step = -1 if self.fortran else 1
        cuts = [list(runs(*pair)) for pair in zip(selection, self._tile(), strict=True)]
        for stored_order in in_steps("reading", product(*cuts[::step]), math.prod(map(len, cuts))):
            place, box, within = zip(*stored_order[::step], strict=True)
            yield place, take(self.read(box), within)


@dataclass(kw_only=True)
class Listed(Stored):
    """Entries given by their indices, from 0. Repeats add up."""

    indices: Sequence[Array]
    values: Array
    unlisted: str | None = "zero"
    count: int | None = None  # on all the processes, if this one has only a part

    def read_into(self, selection: Selection, out: Array) -> None:
        fill(out, self.selected(selection), str(self.unlisted))

    def count_missing(self, selection: Selection) -> int:
        values = self.selected(selection).values
        absent = math.prod(map(len, selection)) - len(values) if self.unlisted == "missing" else 0
        return absent + int(np.isnan(values).sum())

    def selected(self, selection: Any) -> Entries:
        """With their indices counted within the selection."""
        if selection == everything(self.shape):
            return Entries(self.indices, self.values)
        inside = np.ones(len(self.values), bool)
        places = []
        for indices, span in zip(self.indices, selection, strict=True):
            place, between = np.divmod(indices.astype(np.int64) - span.start, span.step)
            inside &= (between == 0) & (place >= 0) & (place < len(span))
            places.append(place)
        return Entries(places, self.values).chosen(inside)


def shortest_read(shape: Shape, itemsize: int, fortran: bool = False) -> Shape:
    """As a chunk, the part of a contiguous array that a buffer or a file system reads at least."""
    step = -1 if fortran else 1
    sides = window_sides(shape[::step], READ_BYTES // max(1, itemsize))[::step]
    return tuple(max(1, min(side, length)) for side, length in zip(sides, shape, strict=True))


def require_room(size: float) -> None:
    """Refuse what one process must hold whole, if it cannot."""
    if size > (limit := memory_for_one_process()):
        raise InputError(
            f"one process must read it whole, which needs {size_text(size)} of memory, "
            f"but it can have {size_text(limit)}"
        )


def _copy(values: Array, out: Array) -> None:
    """Copy and convert on several threads: first touching `out` costs as much as the copy."""
    while values.ndim > 1 and len(values) == 1:
        values, out = values[0], out[0]

    def copy(part: slice) -> None:
        out[part] = converted(values[part], out.dtype)

    in_parts(copy, len(out), out.size)


def runs(indices: Sequence[int], tile: int) -> Iterator[tuple[slice, slice, Sequence[int]]]:
    """Split rising `indices` into runs that each lie within one tile of a mode.

    For each run this gives its place in `indices`, the span of the mode that covers it, and its
    indices counted from the start of that span.
    """
    start = 0
    while start < len(indices):
        first = indices[start]
        place, within = between(indices, first, (first // tile + 1) * tile)
        yield place, slice(first, first + within[-1] + 1), within
        start = place.stop
