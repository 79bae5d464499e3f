"""GenTen's binary format for dense tensors."""

from __future__ import annotations

import math
import struct
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.data.create import MAX_ORDER
from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import mapped, write_after
from parcpd.io.stored import Source, Stored


def arrays(source: Source) -> list[Stored]:
    with open(source.path, "rb") as file:
        magic, order, bits = struct.unpack("<4sII", file.read(12))
        if magic != b"dntn" or not 0 < order <= MAX_ORDER or bits not in (32, 64):
            raise InputError(f"its header is damaged: {magic!r}, {order} modes, {bits}-bit values")
        *shape, count = struct.unpack(f"<{order + 1}Q", file.read(8 * order + 8))
        offset = file.tell()
    if count != math.prod(shape) or source.path.stat().st_size > offset + count * bits // 8:
        raise InputError("its header is damaged: the shape, the count and the size disagree")
    return [mapped(source.path, offset, tuple(shape), np.dtype(f"<f{bits // 8}"), True)]


def write(path: Path, tensor: Tensor) -> None:
    numbers = (tensor.ndim, 8 * tensor.dtype.itemsize, *tensor.shape, tensor.size)
    write_after(struct.pack(f"<4sII{tensor.ndim + 1}Q", b"dntn", *numbers), path, tensor, True)
