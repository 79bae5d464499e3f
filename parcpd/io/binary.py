"""Entries that lie in a file as they would in memory, after a header."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from parcpd.errors import InputError, shape_text, size_text
from parcpd.io.stored import Tiled
from parcpd.model import Array
from parcpd.parallel.shared_file import write_blocks
from parcpd.partition import Box, Shape
from parcpd.tensor.dense import Tensor


def mapped(
    path: Path, offset: int, shape: Shape, dtype: np.dtype, fortran: bool, **facts: Any
) -> Tiled:
    size, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
    if size < offset + needed:
        raise InputError(
            f"it is truncated: {shape_text(shape)} entries of {dtype} need "
            f"{size_text(needed)}, but it holds {size_text(size - offset)}"
        )

    @cache
    def pages() -> mmap.mmap:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(box: Box) -> Array:
        pages().madvise(mmap.MADV_DONTNEED)  # so that the boxes read before take no memory
        return np.ndarray(shape, dtype, pages(), offset, order="F" if fortran else "C")[box]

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
    tensor.layout.group.from_root(lambda: path.write_bytes(header))
    write_blocks(path, len(header), tensor.layout, tensor.block, fortran, encode)
