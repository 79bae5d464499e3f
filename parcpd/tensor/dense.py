"""A dense tensor, one block on each process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from parcpd.errors import shape_text
from parcpd.files import PathLike
from parcpd.model import Array, Axis
from parcpd.parallel.grid import Grid
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads
from parcpd.partition import Box, Shape, box_shape, windows
from parcpd.tensor.survey import survey


class Tensor:
    """Made by `load`, `distribute`, `from_function` and the like. Calls on it are collective.

    `block` is this process's part, `X[slices]`, contiguous in C or Fortran order and read-only.
    """

    def __init__(
        self, layout: Grid, block: Array, axes: Sequence[Axis] = (), source: str | None = None
    ) -> None:
        self.layout, self.source = layout, source
        self.axes = tuple(axes) or (Axis(),) * block.ndim
        self.owns_block = True  # no caller holds it, so a fit may borrow its gaps
        self.source_files: Sequence[PathLike] = ()  # those that `source` refers to
        self.read_options: dict[str, Any] = {}  # with `source`, what `load` needs to read it again
        self.crops: dict[Shape, Any] = {}  # the indices it kept of each shape that it had before
        self.block = block.view()
        self.block.flags.writeable = False
        with sized_threads(layout.group):
            self.survey = survey(layout, block)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.block.dtype

    @property
    def grid(self) -> Shape:
        """The number of processes along each mode."""
        return self.layout.dims

    @property
    def slices(self) -> Box:
        return self.layout.box

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, grid={self.grid})"

    def gather(self) -> Array | None:
        """The whole array on process 0, and None elsewhere."""
        group = self.layout.group
        share = self.size * self.dtype.itemsize / group.neighbours[0]
        require_memory(group, share, f"gathering a {shape_text(self.shape)} tensor")
        if group.index != 0:
            for window in windows(self.block.shape):
                group.send(self.block[window], 0)
            return None
        whole = np.empty(self.shape, self.dtype)
        whole[self.slices] = self.block
        for process in range(1, group.size):
            box = self.layout.box_of(process)
            for window in windows(box_shape(box)):
                group.receive(whole[box][window], process)
        return whole
