"""NumPy archives with members that are too large to hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from parcpd.base.types import Array, Shape


def pieces_of(array: Any) -> Iterable[Array]:
    """An array, or the runs of rows of an object that gives float64 `pieces` in C order."""
    return array.pieces() if hasattr(array, "pieces") else [array]


def write_archive(path: Path, arrays: dict[str, Any]) -> None:
    """As `numpy.savez`, for such objects too."""
    with ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                if not hasattr(array, "pieces"):
                    npy.write_array(file, np.asarray(array), allow_pickle=False)
                    continue
                header = {"descr": "<f8", "fortran_order": False, "shape": array.shape}
                npy.write_array_header_1_0(file, header)
                file.writelines(piece.astype("<f8").tobytes() for piece in array.pieces())


@dataclass(frozen=True)
class Member:
    """An array that stays in an open archive. A pickled copy has only its shape."""

    shape: Shape
    archive: ZipFile | None = None
    name: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.shape,)

    def pieces(self, rows: int = 1 << 12) -> Iterator[Array]:
        assert self.archive is not None
        with self.archive.open(self.name) as file:
            read_header(file)
            while data := file.read(8 * rows * self.shape[-1]):
                yield np.frombuffer(data, "<f8").reshape(-1, self.shape[-1])


def member_or_array(archive: ZipFile, name: str, most_numbers: float) -> Member | Array:
    with archive.open(name := f"{name}.npy") as file:
        shape, fortran, dtype = read_header(file)
        if math.prod(shape) > most_numbers and len(shape) > 1 and not fortran and dtype == "<f8":
            return Member(shape, archive, name)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    """Of an .npy file: its shape, whether it is in Fortran order, and its type."""
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
