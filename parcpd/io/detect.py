"""Telling a file's format from its content. The extension decides only what content cannot."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from parcpd.base.errors import InputError
from parcpd.io.formats.numbers import COMPRESSIONS, open_bytes, open_text
from parcpd.io.formats.planc import info_path
from parcpd.io.formats.toolbox import find_opening
from parcpd.io.members import members, visible_files
from parcpd.io.registry import module_of

HDF5 = b"\x89HDF\r\n\x1a\n"
OPENINGS = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"dntn": "genten",
    b"PAR1": "parquet",
    b"MATLAB 7.3 MAT": "mat73",
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "netcdf"),
}
WORKBOOK = re.compile(rb"(?s)PK\x03\x04.{26}(\[Content_Types\]\.xml|xl/|docProps/|_rels/)")


def elsewhere(title: str, library: str, call: str) -> str:
    lines = f"`import {library}; data = {library}.{call}` and `parcpd.cp(data, RANK)`"
    return f"it is {title}; in Python, run {lines}"


REFUSED = {
    rb"\x80[\x02-\x05]": "it is a pickle, which parcpd never loads; save it with numpy.save",
    rb"\x1f\x8b|BZh|\xfd7zXZ": "it is compressed; unpack it first",
    rb"RD[AX][23]\n": elsewhere("R data", "rdata", "read_rda(path)[NAME]"),
    rb"X\n\0\0\0[\x02\x03]": elsewhere("R data", "rdata", "read_rds(path)"),
    rb"# Created by Octave": "it is Octave's text; save it again with `save -v7`",
    rb"\xd0\xcf\x11\xe0": "it is an Excel workbook of the old kind; save it as .xlsx",
    rb"II[*+]\0|MM\0[*+]": elsewhere("TIFF", "tifffile", "imread(path)"),
    rb"(?s).{344}n[+i]1\0|.{4}n[+i]2\0": elsewhere("NIfTI", "nibabel", "load(path).get_fdata()"),
}
SIGNED_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".nc4", ".dntn")
ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ZARR_FILES)


def detect(path: Path, has_shape: bool = False) -> str:
    if path.is_dir():
        if is_zarr(path):
            return "zarr"
        files = [file for file in visible_files(path) if file.is_file()]
        if has_shape and not any(map(_is_delimited, files[:2] + files[-1:])):
            return "raw"
        return detect_several(members(path, ())[0])
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    with open(path, "rb") as file:
        head = file.read(8200)
    suffix = path.suffix.lower()
    if head.startswith(tuple(COMPRESSIONS)):
        with open_bytes(path) as file:
            head = file.read(8200)
        suffix = Path(path.stem).suffix.lower() if suffix in (".gz", ".bz2", ".xz") else suffix
        if not head or _signed(path, head) or not _is_text(head):
            _refuse_known(head)
            raise InputError("it is compressed, and only text is read so; unpack it first")
    if not head:
        raise InputError("it is empty")
    if name := _signed(path, head):
        return name
    is_text = _is_text(head)
    if has_shape and suffix not in (".csv", ".tsv") and not (is_text and suffix == ".tns"):
        return "raw"
    surely_text = is_text and (head.isascii() or suffix in (".csv", ".tsv", ".txt"))
    if not surely_text and info_path(path).is_file():
        return "planc"
    _refuse_known(head)
    if suffix in SIGNED_SUFFIXES and not (is_text and len(head) > 16):
        raise InputError(f"it does not begin as a {suffix} file does: it is truncated or damaged")
    if not is_text:
        raise InputError("its format is unknown; if it is raw numbers, give shape (--shape)")
    with open_text(path) as text:
        text.reconfigure(errors="replace")  # a table may be in another encoding
        if find_opening(text):
            return "toolbox"
    return "frostt" if suffix == ".tns" else "csv"


def detect_several(first: Path) -> str:
    """The format of a tensor that is made of this file and others like it."""
    if first.is_file() and _is_delimited(first):
        return "matrices"
    try:
        detect(first)
    except InputError as error:
        raise InputError(f"{first.name} cannot be read: {error}") from None
    return "stack"


def _is_delimited(file: Path) -> bool:
    """Raw floats can pass for text, but not for rows of numbers."""
    with open(file, "rb") as opened:
        head = opened.read(8200)
    return _is_text(head) and bool(re.search(rb"\d\0?[,;\t]\0?[-\d ]", head))


def _refuse_known(head: bytes) -> None:
    for opening, reason in REFUSED.items():
        if re.match(opening, head):
            raise InputError(reason)


def _is_text(head: bytes) -> bool:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "latin-1", "replace")
    return not re.search(r"[\x00-\x08\x0e-\x19]", text)


def _signed(path: Path, head: bytes) -> str | None:
    if WORKBOOK.match(head):  # a zip archive, as NumPy's is
        return "excel"
    for opening, name in OPENINGS.items():
        if head.startswith(opening):
            return name
    is_version_4 = path.suffix.lower() == ".mat" and re.match(
        rb"(?s)[\0-\x34]\0{3}.{8}[\0\1]\0{3}", head
    )
    if is_version_4 or head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return "mat"
    if any(head.startswith(HDF5, start) for start in (0, 512, 1024, 2048, 4096, 8192)):
        named = path.suffix.lower() in (".nc", ".nc4")
        return "netcdf" if named or module_of("hdf5").is_netcdf(path) else "hdf5"
    return None
