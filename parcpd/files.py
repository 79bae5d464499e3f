"""Outputs that appear whole or not at all, and file errors told as bad input."""

from __future__ import annotations

import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from parcpd.errors import FileError, InputError

PathLike = str | os.PathLike[str]


@contextmanager
def explained(action: str, path: PathLike) -> Iterator[None]:
    """Turn the operating system's refusals into InputError."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror or error}") from error


def reserve_beside(path: PathLike) -> Path:
    """Create an empty file with a unique name, which can later be renamed to `path`."""
    target = Path(path).resolve()
    with explained("write", path):
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not a regular file"
            raise InputError(f"cannot write {path}: it is {kind}")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        temporary = target.with_name(f"{_temporary_stem(target)}{secrets.token_hex(8)}.part")
        temporary.touch(exist_ok=False)
    return temporary


def publish(temporary: Path, path: PathLike) -> None:
    """Rename a finished file into place, so that it survives a power cut."""
    target = Path(path).resolve()
    with explained("write", path):
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        _flush(temporary)
        temporary.replace(target)
        _flush(target.parent)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary name to write to; it becomes `path` if the block succeeds."""
    temporary = reserve_beside(path)
    try:
        with explained("write", path):
            yield temporary
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse an output that could not be written, or that would replace one of `inputs`."""
    reserve_beside(path).unlink()
    for source in filter(None, inputs):
        if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise InputError(f"the output {path} is also an input; choose another name")


def unused_name(stem: str, suffix: str) -> str:
    names = (f"{stem}{suffix}" if n == 1 else f"{stem}-{n}{suffix}" for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def write_under_new_name(stem: str, suffix: str, write: Callable[[str], None]) -> str:
    """The name is claimed first, so that jobs that end together cannot both choose it."""
    while True:
        with explained("write", name := unused_name(stem, suffix)), suppress(FileExistsError):
            Path(name).touch(exist_ok=False)
            break
    try:
        write(name)
    except BaseException:
        os.unlink(name)
        raise
    return name


def remove_leftovers(path: PathLike) -> None:
    """Remove what killed writers of `path` left half written. Only for its sole writer."""
    target = Path(path).resolve()
    for leftover in target.parent.glob(f"{_temporary_stem(target)}*.part"):
        leftover.unlink(missing_ok=True)


def _temporary_stem(target: Path) -> str:
    return f".parcpd-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
