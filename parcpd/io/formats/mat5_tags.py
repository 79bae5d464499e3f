"""A look over a MATLAB 5 file before SciPy's, which allocates unasked and crashes at a bad tag."""

from __future__ import annotations

import io
import struct
import zlib
from typing import IO

from parcpd.base.errors import InputError
from parcpd.io.stored import require_room

INT8, INT32, UINT32, MATRIX, COMPRESSED = 1, 5, 6, 14, 15
DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
# The elements of a real array, by class: text, sparse and the numbers. The others hold matrices.
ELEMENTS = {4: 4, 5: 6} | dict.fromkeys(range(6, 16), 4)
COMPLEX_FLAG = 0x800


def check_tags(file: IO[bytes], size: int) -> None:
    pair = struct.Struct("<>"[file.read(128)[126:] == b"MI"] + "II")
    position, total = 128, 0
    while position < size:
        file.seek(position)
        kind, length = pair.unpack(file.read(8))
        position += 8 + length
        if position > size:
            raise InputError(f"it is truncated: it has {size} of at least {position} bytes")
        require_room(length)
        if kind == COMPRESSED:
            stream = zlib.decompressobj()
            _, length = pair.unpack(stream.decompress(file.read(length), 8))
        total += length
        require_room(2 * total)
        if kind == COMPRESSED and length:
            matrix = stream.decompress(stream.unconsumed_tail, length)
            _check_matrix(io.BytesIO(matrix), length, pair)
        else:
            _check_matrix(file, length, pair)


def _check_matrix(file: IO[bytes], size: int, pair: struct.Struct) -> None:
    if size == 0:
        return
    position = file.tell()
    end = position + size
    flags, _ = pair.unpack(file.read(16)[8:])
    needed = ELEMENTS.get(flags & 0xFF, 0)
    count = 0
    while position + 8 <= end:
        file.seek(position)
        kind, length = pair.unpack(file.read(8))
        if kind >> 16:  # a small element, with its data in the tag
            kind, length = kind & 0xFFFF, 0
        if kind == MATRIX and not needed:
            _check_matrix(file, length, pair)
        elif kind not in DATA_TYPES or position + 8 + length > end:
            raise InputError("it is damaged: an array has an unknown type or a wrong length")
        position += 8 + length + -length % 8
        count += 1
    if needed and count < needed + bool(flags & COMPLEX_FLAG):
        raise InputError("it is damaged: an array lacks its values")
