"""NumPy's .npy format."""

from __future__ import annotations

import io
from pathlib import Path

from numpy.lib import format as npy

from parcpd.base.archive import read_header
from parcpd.base.errors import InputError
from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import mapped, write_after
from parcpd.io.stored import PICKLED, Source, Stored


def arrays(source: Source) -> list[Stored]:
    with open(source.path, "rb") as file:
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(PICKLED)
        return [mapped(source.path, file.tell(), shape, dtype, fortran)]


def write(path: Path, tensor: Tensor) -> None:
    fortran = tensor.layout.group.broadcast(not tensor.block.flags.c_contiguous)
    fields = {"descr": tensor.dtype.str, "fortran_order": fortran, "shape": tensor.shape}
    header = io.BytesIO()
    npy.write_array_header_1_0(header, fields)
    write_after(header.getvalue(), path, tensor, fortran)
