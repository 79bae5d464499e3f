"""Entries that lie in a file as they would in memory, after a header."""

from __future__ import annotations

import math
import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parcpd.errors import InputError, shape_text, size_text
from parcpd.model import Array
from parcpd.partition import Box, Shape, windows
from parcpd.tensor.create import converted


@dataclass(frozen=True)
class BinaryArray:
    path: Path
    offset: int
    shape: Shape
    dtype: np.dtype
    fortran: bool

    def check_size(self) -> None:
        size, needed = self.path.stat().st_size, math.prod(self.shape) * self.dtype.itemsize
        if size < self.offset + needed:
            raise InputError(
                f"{self.path} is truncated: {shape_text(self.shape)} entries of {self.dtype} need "
                f"{size_text(needed)}, but it holds {size_text(size - self.offset)}"
            )

    def read_into(self, box: Box, out: Array) -> None:
        """Copy window by window, dropping the mapped pages so that only `out` takes memory."""
        with open(self.path, "rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        shape = self.shape
        if self.fortran:
            shape, box, out = shape[::-1], box[::-1], out.T
        part = np.ndarray(shape, self.dtype, pages, self.offset)[box]
        for window in windows(part.shape, strides=tuple(s // part.itemsize for s in part.strides)):
            out[window] = converted(part[window], out.dtype)
            pages.madvise(mmap.MADV_DONTNEED)
