"""Entries that lie in a file as they would in memory, after a header."""

from __future__ import annotations

import math
import mmap
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape
from parcpd.base.text import shape_text, size_text
from parcpd.base.types import Array, Box, Shape
from parcpd.data.tensor import Tensor
from parcpd.io.stored import Tiled
from parcpd.parallel.shared_file import write_alone, write_blocks

HUGE_PAGE_BYTES = 1 << 21  # a map that starts on one takes far fewer page faults


@dataclass
class _Entries:
    """Maps only the part of the file under each box: the whole may exceed `ulimit -v`."""

    path: Path
    offset: int
    shape: Shape
    dtype: np.dtype
    fortran: bool

    def read(self, box: Box) -> Array:
        """A view of the file, which is unmapped when the view is dropped."""
        faster_modes = (
            self.shape[:mode] if self.fortran else self.shape[mode + 1 :]
            for mode in range(len(self.shape))
        )
        strides = [math.prod(lengths) * self.dtype.itemsize for lengths in faster_modes]
        first = sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        last = sum((span.stop - 1) * stride for span, stride in zip(box, strides, strict=True))
        start = (self.offset + first) // HUGE_PAGE_BYTES * HUGE_PAGE_BYTES
        end = self.offset + last + self.dtype.itemsize
        pages = mmap.mmap(self._file.fileno(), end - start, access=mmap.ACCESS_READ, offset=start)
        return np.ndarray(box_shape(box), self.dtype, pages, self.offset + first - start, strides)

    @cached_property
    def _file(self) -> BinaryIO:
        """Opened once, so that all boxes come from one file even if another replaces it."""
        file = open(self.path, "rb")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def mapped(
    path: Path, offset: int, shape: Shape, dtype: np.dtype, fortran: bool, **facts: Any
) -> Tiled:
    """The array that starts at byte `offset` of a file. `facts` go into its `Header`."""
    size, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
    if size < offset + needed:
        raise InputError(
            f"it is truncated: {shape_text(shape)} entries of {dtype} need "
            f"{size_text(needed)}, but it holds {size_text(size - offset)}"
        )

    read = _Entries(path, offset, shape, dtype, fortran).read
    return Tiled(
        shape=shape, dtype=dtype, fortran=fortran, read=read, by_block=True, files=(path,), **facts
    )


def write_after(
    header: bytes,
    path: Path,
    tensor: Tensor,
    fortran: bool,
    encode: Callable[[Array], Array] = np.asarray,
) -> None:
    """Collective: write `header`, then each process its own entries."""
    write_alone(tensor.layout.group, lambda: path.write_bytes(header))
    write_blocks(path, len(header), tensor.layout, tensor.block, fortran, encode)
