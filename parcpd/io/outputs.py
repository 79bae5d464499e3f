"""Saving a tensor in the format that its file's extension names."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from parcpd.errors import InputError
from parcpd.files import PathLike, check_writable, explained
from parcpd.io import planc
from parcpd.io.detect import is_zarr
from parcpd.io.formats import TENSOR_SUFFIXES, module_of, output_format
from parcpd.parallel.group import Group
from parcpd.parallel.shared_file import replacing_together
from parcpd.tensor.create import as_tensor

MAT5_BYTES = 2**31 - 1024  # MATLAB's limit for a variable, less its tags


def save(path: PathLike, X: Any) -> None:
    """Write a tensor, each process its own block."""
    tensor = as_tensor(X)
    group = tensor.layout.group
    name = group.from_root(lambda: check_tensor_output(path))
    if name == "mat" and tensor.size * tensor.dtype.itemsize > MAT5_BYTES:
        name = "mat73"
    with group.sharing_failure():
        module = module_of(name)
    with ExitStack() as stack:
        stack.enter_context(explained("write", path))
        if name == "planc":
            info = stack.enter_context(replacing_together(group, planc.info_path(Path(path))))
            group.from_root(lambda: info.write_text(planc.info_text(tensor)))
        replacing = _replacing_folder if name == "zarr" else replacing_together
        module.write(stack.enter_context(replacing(group, path)), tensor)


def check_tensor_output(path: PathLike, *inputs: PathLike) -> str:
    """The format of an output. Refuses one that cannot be written, or would harm `inputs`."""
    name = output_format(path)
    target = Path(path).resolve()
    if name is None:
        suffixes = ", ".join(TENSOR_SUFFIXES)
        raise InputError(f"cannot write {path}: the name of a tensor file must end in {suffixes}")
    module_of(name)  # refuses a format whose library is not installed
    for source in (Path(source).resolve() for source in inputs):
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise InputError(
                f"the output {path} is also an input, or part of one; choose another name"
            )
    if name == "zarr":
        if target.exists() and not is_zarr(target):
            raise InputError(f"cannot write {path}: it exists, and is not a Zarr folder")
        _folder_beside(path).rmdir()
        return name
    check_writable(path, *inputs)
    if name == "planc":
        check_writable(planc.info_path(Path(path)), *(planc.info_path(Path(p)) for p in inputs))
        for other in () if target.exists() else planc.other_owners(Path(path)):
            raise InputError(
                f"cannot write {path}: its .info file is that of {other}; choose another name"
            )
    return name


def _folder_beside(path: PathLike) -> Path:
    with explained("write", path):
        return Path(tempfile.mkdtemp(".part", ".parcpd-", Path(path).resolve().parent))


@contextmanager
def _replacing_folder(group: Group, path: PathLike) -> Iterator[Path]:
    """Collective. No rename replaces a folder, so the old one first moves out of the way."""
    target = Path(path).resolve()
    scratch = group.from_root(lambda: _folder_beside(path))

    def finish() -> None:
        with explained("write", path):
            if target.exists():
                os.rename(target, scratch / "old")
            os.rename(scratch / "new", target)

    try:
        yield scratch / "new"
        group.from_root(finish)
    finally:
        if group.index == 0:
            if (scratch / "old").exists() and not target.exists():
                os.rename(scratch / "old", target)
            shutil.rmtree(scratch, ignore_errors=True)
