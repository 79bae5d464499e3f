"""The files of a folder, a list or a pattern."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from parcpd.base.errors import InputError
from parcpd.base.files import as_path

NOT_DATA = ("readme", "license", "licence", "thumbs", "desktop")


def by_number(files: Iterable[Path]) -> list[Path]:
    """So that run2 comes before run10."""
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def visible_files(folder: Path) -> list[Path]:
    return by_number(file for file in folder.iterdir() if not file.name.startswith("."))


def named_files(path: Any) -> tuple[Path, ...]:
    """Those of a list or a pattern, and none for a plain name."""
    if isinstance(path, list | tuple):
        if not path:
            raise InputError("the list of files is empty")
        return tuple(map(as_path, path))
    if os.path.lexists(text := str(as_path(path))):
        return ()
    return tuple(by_number(map(Path, glob.glob(text))))


def members(folder: Path, named: Sequence[Path]) -> list[Path]:
    """The files that were `named`, or else the folder's, which must be of one kind."""
    if named:
        return list(named)
    files = [file for file in visible_files(folder) if file.stem.lower() not in NOT_DATA]
    files = [file for file in files if file.is_file() or file.suffix == ".zarr"]
    if len(suffixes := {file.suffix.lower() for file in files}) != 1:
        kinds = f"files of several kinds ({', '.join(sorted(suffixes))})" if files else "no files"
        raise InputError(f"it has {kinds}; name those to read with a pattern, as '{folder}/*.csv'")
    return files
