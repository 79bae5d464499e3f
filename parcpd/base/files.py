"""Outputs that appear whole or not at all, and file errors told as bad input."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from parcpd.base.errors import FileError, InputError

PathLike = str | os.PathLike[str]

# The answers of a file system that lacks an operation, as opposed to one that failed at it.
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


def as_path(path: object) -> Path:
    """A caller's argument as the name of a file."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"expected the name of a file, not {path!r:.60}")
    return Path(name)


@contextmanager
def explained(action: str, path: PathLike) -> Iterator[None]:
    """Turn the operating system's refusals into InputError."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: PathLike, folder: bool = False) -> Iterator[Path]:
    """Yield an empty file, or folder, to write in. It becomes `path` if the block succeeds."""
    temporary = reserve_beside(path, folder)
    try:
        with explained("write", path):
            yield temporary
        publish(temporary, path)
    finally:
        discard(temporary)


def reserve_beside(path: PathLike, folder: bool = False) -> Path:
    """Create an empty file or folder with a unique name, which can later be renamed to `path`."""
    target = as_path(path).resolve()
    with explained("write", path):
        exists = target.exists()
        if exists and not folder and not target.is_file():
            kind = "a folder" if target.is_dir() else "not a regular file"
            raise InputError(f"cannot write {path}: it is {kind}")
        if exists and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        temporary = target.with_name(f"{_temporary_stem(target)}{secrets.token_hex(8)}.part")
        if folder:
            temporary.mkdir()
        else:  # what replaces a private file is private while it is written, too
            temporary.touch(target.stat().st_mode | 0o600 if exists else 0o666, exist_ok=False)
    return temporary


def publish(temporary: Path, path: PathLike) -> None:
    """Rename what is finished into place. A file then survives a power cut."""
    target = Path(path).resolve()
    with explained("write", path):
        if not temporary.is_dir():
            _flush(temporary, os.O_RDWR)  # Windows flushes only what is open for writing
        with suppress(OSError):  # there may be no old file, or no permissions on this file system
            shutil.copymode(target, temporary)
        if temporary.is_dir():
            _replace_folder(temporary, target)
        else:
            temporary.replace(target)
    with suppress(OSError):  # the output is in place, whether or not its folder can be flushed
        _flush(target.parent, os.O_RDONLY)


def discard(temporary: Path) -> None:
    """Remove a file or folder if it is there. A failure must not hide the error being handled."""
    with suppress(OSError):
        if temporary.is_dir():
            shutil.rmtree(temporary)
        else:
            temporary.unlink()


def allocate(path: Path, size: int) -> None:
    """Claim room for a file's first `size` bytes, so that a full disk shows before any write."""
    with open(path, "r+b") as file:
        if hasattr(os, "posix_fallocate"):  # macOS has none
            with _if_supported():
                os.posix_fallocate(file.fileno(), 0, size)
                return
        # Room cannot be claimed here, so at least see that there is enough now.
        usage = shutil.disk_usage(path)
        if usage.total and usage.free < size:  # some file systems report zeros
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.truncate(max(size, path.stat().st_size))


def check_writable(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse an output that could not be written, or that would replace one of `inputs`."""
    discard(reserve_beside(path))
    if any(same_file(path, source) for source in inputs):
        raise InputError(f"the output {path} is also an input; choose another name")


def same_file(path: PathLike, other: PathLike | None) -> bool:
    """Whether both names exist, and lead to one file."""
    try:
        return other is not None and os.path.samefile(path, other)
    except OSError:
        return False


def numbered_names(stem: str, suffix: str) -> Iterator[str]:
    """Such as x.npz, x-2.npz, x-3.npz, without end."""
    yield f"{stem}{suffix}"
    yield from (f"{stem}-{number}{suffix}" for number in count(2))


def unused_name(stem: str, suffix: str) -> str:
    return next(name for name in numbered_names(stem, suffix) if not os.path.lexists(name))


def write_under_new_name(
    stem: str, suffix: str, write: Callable[[str], None], mode: int = 0o666
) -> str:
    """Call `write` with a name that no file has, and return that name.

    An empty file claims the name first, so that jobs that end together cannot both choose it.
    """
    while True:
        with explained("write", name := unused_name(stem, suffix)), suppress(FileExistsError):
            Path(name).touch(mode, exist_ok=False)
            break
    try:
        write(name)
    finally:
        with suppress(OSError):
            if os.path.getsize(name) == 0:  # only the claim is taken back, never a saved file
                os.unlink(name)
    return name


def remove_leftovers(path: PathLike) -> None:
    """Remove what killed writers of `path` left half written. Only for its sole writer."""
    target = Path(path).resolve()
    for leftover in target.parent.glob(f"{_temporary_stem(target)}*.part"):
        discard(leftover)


def _temporary_stem(target: Path) -> str:
    return f".parcpd-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _replace_folder(new: Path, target: Path) -> None:
    """No rename replaces a folder, so the old one first moves out of the way."""
    old = new.with_suffix(".old")
    try:
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        discard(old)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        with _if_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
