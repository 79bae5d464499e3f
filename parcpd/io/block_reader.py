"""Bringing a file's dense array to the processes' blocks."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import shifted
from parcpd.base.types import Array, Box
from parcpd.data.create import moved, scatter
from parcpd.data.streamed.file_block import FileBlock, tile_bytes
from parcpd.data.streamed.streamed_tensor import StreamedTensor
from parcpd.data.tensor import Tensor
from parcpd.io.bands import Band, blank
from parcpd.io.contents import arrays_of, choose, reading_source
from parcpd.io.selection import Selection, narrowed
from parcpd.io.stored import Header, Source, Stored, require_room, runs, shortest_read
from parcpd.kernels.buffers import aligned_empty
from parcpd.parallel.grid import Grid
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory
from parcpd.parallel.tile_exchange import read_tiles

TIMES_READ = 1.15  # past this, sending a chunk's parts costs less than unpacking it again


@dataclass(eq=False)
class BlockReader:
    source: Source
    stored: Stored | None  # opened when it is first needed, except on process 0
    header: Header
    selection: Selection
    bands: list[Band]

    def read(self, box: Box, out: Array) -> None:
        """Fill `out` with a box of the selection."""
        with reading_source(self.source):
            if self.stored is None:
                self.stored = self._opened()
            self.stored.read_into(selection := narrowed(self.selection, box), out)
        blank(out, selection, self.header.axes, self.bands)

    def _opened(self) -> Stored:
        if isinstance(self.header, Stored):
            return self.header
        return choose(arrays_of(self.source), self.source.variable)

    def tensor(self, layout: Grid, dtype: np.dtype, device: str) -> Tensor:
        """Collective."""
        group, header = layout.group, self.header
        block_bytes = math.prod(layout.block_shape) * dtype.itemsize
        if not (header.by_block or group.size == 1):
            return self._scattered(layout, dtype, device, block_bytes)
        require_memory(group, block_bytes + header.spare, f"reading {self.source.path}")
        with group.sharing_failure():
            block = aligned_empty(layout.block_shape, dtype, header.fortran)
        spans_nodes = group.broadcast(group.neighbours.on_node < group.size)
        if spans_nodes and not header.chunks:  # within a node, the page cache reads a page once
            run = shortest_read(header.shape, header.dtype.itemsize, header.fortran)
            header = replace(header, chunks=run)
        if header.times_read(self.selection, layout.dims) > TIMES_READ:
            read_tiles(layout, header.tile_spans(self.selection), self.read, block)
        else:
            with group.sharing_failure():
                self.read(layout.box, block)
        return Tensor(layout, moved(block, device))

    def streamed(self, layout: Grid, dtype: np.dtype) -> StreamedTensor:
        """Collective. The file stays open for as long as the tensor lasts."""
        header, own = self.header, narrowed(self.selection, layout.box)
        if not header.by_block:
            raise InputError(
                f"{self.source.path} cannot be streamed, as its format must be read whole; convert "
                "it to .npy, HDF5, NetCDF or Zarr"
            )
        what = f"streaming {self.source.path}"
        require_memory(
            layout.group, INTERPRETER_BYTES + tile_bytes(dtype.itemsize) + header.spare, what
        )

        def read(box: Box, out: Array) -> None:
            self.read(shifted(box, layout.box), out)

        def spans(mode: int, span: slice, side: int) -> list[slice]:
            places = (place for place, _, _ in runs(own[mode][span], side))
            return [slice(span.start + place.start, span.start + place.stop) for place in places]

        chunks = header.chunks or (1,) * len(own)
        file = FileBlock(layout.block_shape, dtype, header.fortran, read, chunks, spans)
        tensor = StreamedTensor(layout, file)
        tensor.remember_files([file.absolute() for file in header.files or [self.source.path]])
        weakref.finalize(self, self.source.closing.pop_all().close)
        return tensor

    def _scattered(self, layout: Grid, dtype: np.dtype, device: str, block_bytes: int) -> Tensor:
        group, whole = layout.group, None
        with group.sharing_failure(), reading_source(self.source):
            if group.index == 0:
                blocks = group.size + group.neighbours.on_node
                require_room(self.header.spare + block_bytes * blocks)
                whole = aligned_empty(layout.shape, dtype, self.header.fortran)
                self.read((), whole)
        return scatter(group, whole, 0, None if layout.chosen else layout.dims, dtype, device)
