"""Every process writing its block of one file, through MPI-IO."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from parcpd.base.errors import FileError, InputError
from parcpd.base.files import PathLike, allocate, replacing
from parcpd.base.partition import windows
from parcpd.base.types import Array
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group
from parcpd.parallel.runtime import mpi


@contextmanager
def replacing_together(group: Group, path: PathLike, folder: bool = False) -> Iterator[Path]:
    """Collective: process 0 does `replacing`, and all get its temporary name to write to.

    An InputError in the block need only give the cause; the name of the output is added here.
    """
    with ExitStack() as on_root:
        temporary = group.from_root(lambda: on_root.enter_context(replacing(path, folder)))
        try:
            yield temporary
        except FileError:  # of another output, written inside this block
            raise
        except InputError as error:
            raise FileError(f"cannot write {path}: {error}") from error
        group.sum([0])  # waits until every process has written
        group.from_root(on_root.close)


def write_alone[T](group: Group, write: Callable[[], T], process: int = 0) -> T:
    """Collective: one process calls `write`. If the disk refuses, all raise an InputError."""

    return group.from_root(explaining_disk()(write), process)


@contextmanager
def explaining_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # the libraries' own texts name the temporary file
        raise InputError(os.strerror(error.errno) if error.errno else str(error)) from error


def write_blocks(
    path: Path,
    offset: int,
    grid: Grid,
    block: Array,
    fortran: bool = False,
    encode: Callable[[Array], Array] = np.asarray,
) -> None:
    """Collective: write the tensor's entries to an existing file, from byte `offset` on.

    `encode` turns entries into as many items of one size.
    """
    group, step = grid.group, -1 if fortran else 1
    stored_shape = block.shape[::step]
    width = encode(np.empty(0, block.dtype)).itemsize
    # The room is claimed first: a write that fails inside MPI can leave the others waiting.
    write_alone(group, lambda: allocate(path, offset + math.prod(grid.shape) * width))
    own_windows = list(windows(stored_shape))
    parts = (block[window[::-1]].T if fortran else block[window] for window in own_windows)
    pieces = (encode(np.ascontiguousarray(part)) for part in parts)
    if group.size == 1:
        return write_alone(group, lambda: _write_in_order(path, offset, pieces))

    MPI, rounds = mpi(), max(group.all_gather(len(own_windows)))
    element = layout = MPI.BYTE.Create_contiguous(width).Commit()
    if block.size:  # Open MPI refuses an empty subarray
        starts = [span.start for span in grid.box[::step]]
        layout = element.Create_subarray(grid.shape[::step], stored_shape, starts).Commit()
    with group.sharing_failure(), ExitStack() as cleanup:
        cleanup.callback(element.free)
        cleanup.callback(layout.free)
        try:
            file = MPI.File.Open(group.comm, str(path), MPI.MODE_RDWR)
            cleanup.callback(file.Close)
            file.Set_view(offset, element, layout)
            _write_in_step(file, element, pieces, rounds)
        except MPI.Exception as error:
            raise InputError(error.Get_error_string().splitlines()[-1]) from error


def _write_in_order(path: Path, offset: int, pieces: Iterator[Array]) -> None:
    """One process needs no MPI library."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.writelines(piece.reshape(-1).view(np.uint8).data for piece in pieces)


def _write_in_step(file: Any, element: Any, pieces: Iterator[Array], rounds: int) -> None:
    """Write collectively, which lets MPI merge the processes' strided pieces without locks.

    Every process must join each round, so one that has finished or failed writes nothing in it.
    """
    nothing, status = np.empty(0, np.uint8), mpi().Status()
    try:
        for piece in pieces:
            rounds -= 1
            file.Write_all([piece, piece.size, element], status)
            if status.Get_count(element) != piece.size:
                raise InputError("a write was cut short; is the disk full?")
    finally:
        for _ in range(rounds):
            file.Write_all([nothing, 0, element])
