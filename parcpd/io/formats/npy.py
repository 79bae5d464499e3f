"""NumPy's .npy format."""

from __future__ import annotations

import io
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from parcpd.base.errors import InputError
from parcpd.base.types import Shape
from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import mapped, write_after
from parcpd.io.stored import PICKLED, Source, Stored


def arrays(source: Source) -> list[Stored]:
    with open(source.path, "rb") as file:
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(PICKLED)
        return [mapped(source.path, file.tell(), shape, dtype, fortran)]


def read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def write(path: Path, tensor: Tensor) -> None:
    fortran = tensor.layout.group.broadcast(not tensor.block.flags.c_contiguous)
    fields = {"descr": tensor.dtype.str, "fortran_order": fortran, "shape": tensor.shape}
    header = io.BytesIO()
    npy.write_array_header_1_0(header, fields)
    write_after(header.getvalue(), path, tensor, fortran)
