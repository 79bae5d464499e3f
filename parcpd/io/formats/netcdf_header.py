"""The header of a classic NetCDF file, read to tell whether the file is whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

from parcpd.base.errors import InputError

TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def classic_size(path: Path) -> int:
    """Where the header says that the data ends, which the library does not tell. 0 for NetCDF-4."""
    with open(path, "rb") as file:
        magic = file.read(4)
        if magic[:3] != b"CDF":
            return 0
        width = 8 if magic[3] == 5 else 4

        def number(size: int = width) -> int:
            if len(data := file.read(size)) < size:
                raise InputError("it is truncated within its header")
            return int.from_bytes(data)

        def skip(size: int) -> None:
            file.seek(size + -size % 4, 1)

        def named_items() -> Iterator[None]:
            number(4)  # the list's tag
            for _ in range(number()):
                skip(number())
                yield

        def skip_attributes() -> None:
            for _ in named_items():
                skip(TYPE_BYTES[number(4)] * number())

        records = number()
        lengths = [number() for _ in named_items()]
        skip_attributes()
        ends, recorded = [0], []
        for _ in named_items():
            shape = [lengths[number()] for _ in range(number())]
            skip_attributes()
            size = TYPE_BYTES[number(4)] * math.prod(filter(None, shape))
            number()  # the size again, which overflows
            start = number(4 if magic[3] == 1 else 8)
            if 0 in shape:  # along the unlimited dimension
                recorded.append((start, size))
            else:
                ends.append(start + size)
    stride = sum(size + -size % 4 * (len(recorded) > 1) for _, size in recorded)
    return max(ends + [at + (records - 1) * stride + size for at, size in recorded if records])
