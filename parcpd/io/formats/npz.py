"""NumPy's .npz format: a zip archive of .npy files."""

from __future__ import annotations

import struct
from functools import cache
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from numpy.lib.format import read_array

from parcpd.base.archive import read_header
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.binary import mapped
from parcpd.io.stored import PICKLED, HoldsModel, Source, Stored, Tiled

# A smaller member is read whole, which also verifies its checksum.
MAPPED_FROM_BYTES = 1 << 27


def arrays(source: Source) -> list[Stored]:
    archive = source.closing.enter_context(ZipFile(source.path))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise InputError("it is a zip archive with no .npy in it; unpack it, or export it as CSV")
    if not source.variable and {"weights.npy", "factor_0.npy"} <= set(archive.namelist()):
        raise HoldsModel
    found = [array for member in members if (array := _array(source, archive, member))]
    if not found:
        raise InputError(PICKLED)
    return found


def _array(source: Source, archive: ZipFile, member: ZipInfo) -> Stored | None:
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as file:
        shape, fortran, dtype = read_header(file)
        start = file.tell()
    if dtype.hasobject:
        return None
    if member.compress_type == ZIP_STORED and member.file_size >= MAPPED_FROM_BYTES:
        with open(source.path, "rb") as raw:
            raw.seek(member.header_offset)  # 30 bytes that end in two lengths, of what follows
            start += member.header_offset + 30 + sum(struct.unpack("<26xHH", raw.read(30)))
        return mapped(source.path, start, shape, dtype, fortran, name=name)

    @cache
    def whole() -> Array:
        with archive.open(member) as file:
            return read_array(file, allow_pickle=False)

    return Tiled(
        name=name,
        shape=shape,
        dtype=dtype,
        fortran=fortran,
        spare=member.file_size,
        read=lambda box: whole()[box],
    )
