"""PLANC's format: column-major float64, and beside it an .info with the order and the sizes."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import write_after
from parcpd.io.formats.raw import exactly
from parcpd.io.stored import Source, Stored


def info_path(path: Path) -> Path:
    appended = Path(f"{path}.info")
    return appended if appended.exists() else path.parent / f"{path.stem}.info"


def arrays(source: Source) -> list[Stored]:
    info = info_path(source.path)
    if not info.is_file():
        raise InputError(f"there is no {info.name} beside it")
    words = info.read_text(encoding="utf-8-sig").split()
    if not words or not all(map(str.isdecimal, words)) or int(words[0]) != len(words) - 1:
        raise InputError(f"{info.name} must hold the number of modes, then each one's length")
    return [exactly(source.path, tuple(map(int, words[1:])), np.dtype("<f8"), True)]


def other_owners(path: Path) -> Iterator[Path]:
    """The files that the .info of `path` describes, but for `path`."""
    info = info_path(path)
    for other in path.parent.glob(f"{glob.escape(path.stem)}*"):
        if other not in (path, info) and info_path(other) == info:
            with suppress(InputError, OSError, UnicodeError):
                arrays(Source(other))
                yield other


def write(path: Path, tensor: Tensor) -> None:
    write_after(b"", path, tensor, True, lambda values: values.astype("<f8", copy=False))


def info_text(tensor: Tensor) -> str:
    return f"{tensor.ndim}\n{' '.join(map(str, tensor.shape))}\n"
