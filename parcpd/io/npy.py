"""NumPy's .npy format."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

from numpy.lib import format as npy

from parcpd.errors import InputError
from parcpd.io.binary import BinaryArray
from parcpd.parallel.shared_file import write_blocks
from parcpd.tensor.dense import Tensor


def read_header(path: Path) -> BinaryArray:
    with open(path, "rb") as file:
        try:
            first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, fortran, dtype = read(file)
        except (ValueError, SyntaxError, TokenError) as error:
            raise InputError(f"{path} is not a whole .npy file: {error}") from error
        if dtype.hasobject:
            raise InputError(f"{path} holds pickled objects, which parcpd never loads")
        array = BinaryArray(path, file.tell(), shape, dtype, fortran)
    array.check_size()
    return array


def write(path: Path, tensor: Tensor) -> None:
    group = tensor.layout.group
    fortran = group.broadcast(not tensor.block.flags.c_contiguous)

    def write_header() -> int:
        header = {"descr": tensor.dtype.str, "fortran_order": fortran, "shape": tensor.shape}
        with open(path, "wb") as file:
            npy.write_array_header_1_0(file, header)
            return file.tell()

    write_blocks(path, group.from_root(write_header), tensor.layout, tensor.block, fortran)
