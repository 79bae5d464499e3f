"""Telling a file's format from its content. The extension decides only what content cannot."""

from __future__ import annotations

import re
from pathlib import Path

from parcpd.errors import InputError
from parcpd.io.formats import module_of
from parcpd.io.numbers import open_text
from parcpd.io.planc import info_path
from parcpd.io.toolbox import find_opening

HDF5 = b"\x89HDF\r\n\x1a\n"
OPENINGS = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"dntn": "genten",
    b"MATLAB 7.3 MAT": "mat73",
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "netcdf"),
}
REFUSED = {
    rb"\x80[\x02-\x05]": "it is a pickle, which parcpd never loads; save it with numpy.save",
    rb"\x1f\x8b|BZh|\xfd7zXZ": "it is compressed; unpack it first",
    rb"\xff\xfe|\xfe\xff": "its text is UTF-16; save it as UTF-8",
}
SIGNED_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".nc4", ".dntn")
ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ZARR_FILES)


def detect(path: Path, has_shape: bool = False) -> str:
    if path.is_dir():
        if is_zarr(path):
            return "zarr"
        if has_shape:
            return "raw"
        raise InputError(
            "it is a folder, but not Zarr; a folder of raw files needs shape (--shape)"
        )
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    with open(path, "rb") as file:
        head = file.read(8200)
    suffix = path.suffix.lower()
    if not head:
        raise InputError("it is empty")
    if name := _signed(path, head):
        return name
    is_text = not re.search(rb"[\x00-\x08\x0e-\x19]", head)
    if has_shape and suffix not in (".csv", ".tsv") and not (is_text and suffix == ".tns"):
        return "raw"
    surely_text = is_text and (head.isascii() or suffix in (".csv", ".tsv", ".txt"))
    if not surely_text and info_path(path).is_file():
        return "planc"
    for opening, reason in REFUSED.items():
        if re.match(opening, head):
            raise InputError(reason)
    if suffix in SIGNED_SUFFIXES and not (is_text and len(head) > 16):
        raise InputError(f"it does not begin as a {suffix} file does: it is truncated or damaged")
    if not is_text:
        raise InputError("its format is unknown; if it is raw numbers, give shape (--shape)")
    with open_text(path) as text:
        if find_opening(text):
            return "toolbox"
    return "frostt" if suffix == ".tns" else "csv"


def _signed(path: Path, head: bytes) -> str | None:
    for opening, name in OPENINGS.items():
        if head.startswith(opening):
            return name
    if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return "mat"
    if any(head.startswith(HDF5, start) for start in (0, 512, 1024, 2048, 4096, 8192)):
        named = path.suffix.lower() in (".nc", ".nc4")
        return "netcdf" if named or module_of("hdf5").is_netcdf(path) else "hdf5"
    return None
