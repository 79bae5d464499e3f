"""A dense tensor that stays in its file."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import shifted
from parcpd.base.types import Array, Box
from parcpd.data.create import lay_out
from parcpd.data.missing import hidden_by
from parcpd.data.streamed.file_block import FileBlock, refuse_streamed
from parcpd.data.summary import merged, summary_of
from parcpd.data.tensor import Tensor
from parcpd.model.axis import Axis
from parcpd.parallel.grid import Grid
from parcpd.parallel.threads import sized_threads


class StreamedTensor(Tensor):
    """Making it reads the file once, for the norm. `read_seconds` is how long that took."""

    storage = "streamed"
    block: Any
    _files: Sequence[Path] = ()
    _stamps: list[Any]

    def __init__(self, layout: Grid, block: FileBlock, axes: Sequence[Axis] = ()) -> None:
        self._place(layout, axes, None)
        self._stamps = []
        self.device, began = "cpu", time.perf_counter()
        with sized_threads(layout.group), layout.group.sharing_failure():
            own = merged(
                [summary_of(tile, shifted(box, layout.box)) for box, tile in block.tiles()]
            )
        self.summary = merged(layout.group.all_gather(own))
        self.read_seconds = max(layout.group.all_gather(time.perf_counter() - began))
        self.block = block if layout.group.size == 1 else _ending_the_job_on_failure(block)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, storage='streamed')"

    def remember_files(self, files: Sequence[Path]) -> None:
        """Collective."""
        self._files = files
        self._stamps = self.layout.group.from_root(self._present_stamps)

    def require_unchanged(self) -> None:
        """Collective. The norm, and so every error, would be that of other data."""
        if self.layout.group.from_root(self._present_stamps) != self._stamps:
            raise InputError(f"{self.source} has changed since it was loaded; load it again")

    def _present_stamps(self) -> list[tuple[int, int] | None]:
        found = (file.stat() if file.exists() else None for file in self._files)
        return [facts and (facts.st_size, facts.st_mtime_ns) for facts in found]

    def masked(self, mask: Array) -> StreamedTensor:
        """Collective: with NaN where this process's part of a mask is 0."""

        def read(box: Box, out: Array) -> None:
            self.block.read(box, out)
            out[hidden_by(mask[box])] = np.nan

        return StreamedTensor(self.layout, replace(self.block, read=read), self.axes)

    def dense(self) -> Tensor:
        """Collective: a copy in memory, if there is room."""
        group = self.layout.group
        lay_out(group, self.shape, self.grid, self.dtype)
        return Tensor(self.layout, self.block[self.block.box], self.axes, self.source)

    def take(self, mode: int, indices: Sequence[int]) -> Tensor:
        refuse_streamed("leaving out or drawing slices")

    def _whole(self, form: str) -> Array:
        self._require_alone(form)  # before the collective read, which the others may never join
        return self.dense()._whole(form)

    def _gathered(self) -> Array | None:
        return self.dense()._gathered()


def _ending_the_job_on_failure(block: FileBlock) -> FileBlock:
    """In the middle of a sweep, one process cannot tell the others of a file that has gone bad."""

    def read(box: Box, out: Array) -> None:
        try:
            block.read(box, out)
        except ValueError as error:
            raise OSError(str(error)) from error

    return replace(block, read=read)
