"""Headerless floats, as TuckerMPI writes them: one file, or one per index of the last mode."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Box, Shape
from parcpd.io.formats.binary import mapped
from parcpd.io.members import visible_files
from parcpd.io.stored import Source, Stored, Tiled


def arrays(source: Source) -> list[Stored]:
    if source.shape is None:
        raise InputError("a raw file does not say its shape; give shape (--shape)")
    dtype = np.dtype("<f4" if source.format == "raw32" else "<f8")
    shape = source.shape
    fortran = source.order != "C"
    files = parts(source.path)
    if len(files) == 1:
        return [exactly(files[0], shape, dtype, fortran)]
    if len(files) != shape[-1]:
        raise InputError(f"it has {len(files)} files, but the last mode has length {shape[-1]}")
    for file in files:
        exactly(file, shape[:-1], dtype, fortran)

    def read(box: Box) -> Array:  # mapping anew each time keeps few files open
        slabs = (mapped(file, 0, shape[:-1], dtype, fortran) for file in files[box[-1]])
        return np.moveaxis(np.array([slab.read(box[:-1]).copy("K") for slab in slabs]), 0, -1)

    return [
        Tiled(shape=shape, dtype=dtype, fortran=True, read=read, by_block=True, files=tuple(files))
    ]


def parts(path: Path) -> list[Path]:
    """A folder's files by the numbers in their names, those that a .txt lists, or `path` alone."""
    if path.is_dir():
        return visible_files(path)
    if path.suffix.lower() == ".txt":
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        return [path.parent / line.strip() for line in lines if line.strip()]
    return [path]


def exactly(path: Path, shape: Shape, dtype: np.dtype, fortran: bool) -> Tiled:
    """With no header, the size is the only evidence that the shape and the type are right."""
    size, count = path.stat().st_size, math.prod(shape)
    if size != count * dtype.itemsize:
        other = {4 * count: "raw32", 8 * count: "raw"}.get(size)
        raise InputError(
            f"{path.name} has {size} bytes, but {shape_text(shape)} entries of {dtype} take "
            f"{count * dtype.itemsize}: it is truncated, or the shape is wrong"
            + (f", or its format is {other}" if other else "")
        )
    return mapped(path, 0, shape, dtype, fortran)
