"""Every process writing its block of one file, through MPI-IO."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from parcpd.base.errors import FileError, InputError
from parcpd.base.files import PathLike, allocate, replacing
from parcpd.base.partition import regular_spans, shifted, window_sides, windows
from parcpd.base.types import Array, Box
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group
from parcpd.parallel.runtime import mpi
from parcpd.parallel.tile_exchange import write_tiles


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
    width = encode(np.empty(0, block.dtype)).itemsize
    # The room is claimed first: a write that fails inside MPI can leave the others waiting.
    write_alone(group, lambda: allocate(path, offset + math.prod(grid.shape) * width))

    def write(run: Box, values: Array) -> None:
        first = 0
        for span, length in zip(run[::step], grid.shape[::step], strict=True):
            first = first * length + span.start
        items = encode(np.ascontiguousarray(values.T if fortran else values))
        put(offset + first * width, items.reshape(-1).view(np.uint8))

    with _opened(group, path) as put:
        # Strided writes make MPI read and rewrite the gaps, so each process writes whole runs.
        if math.prod(grid.dims[::step][1:]) > 1:
            sides = window_sides(grid.shape[::step])[::step]
            write_tiles(grid, regular_spans(grid.shape, sides), write, block)
            return
        with group.sharing_failure():
            for window in windows(block.shape[::step]):
                write(shifted(window[::step], grid.box), block[window[::step]])


@contextmanager
def _opened(group: Group, path: Path) -> Iterator[Callable[[int, Array], None]]:
    """Collective: a function that puts bytes at an offset. One process needs no MPI for it."""
    if group.size == 1:
        with explaining_disk(), open(path, "r+b") as own:

            def put_alone(offset: int, data: Array) -> None:
                own.seek(offset)
                own.write(data.data)

            yield put_alone
        return

    def put(offset: int, data: Array) -> None:
        with _explaining_mpi():
            file.Write_at(offset, data, status := mpi().Status())
        if status.Get_count() != data.size:
            raise InputError("a write was cut short; is the disk full?")

    with group.sharing_failure(), _explaining_mpi():
        file = mpi().File.Open(group.comm, str(path), mpi().MODE_RDWR)
    try:
        yield put
    finally:
        with group.sharing_failure(), _explaining_mpi():
            file.Close()


@contextmanager
def _explaining_mpi() -> Iterator[None]:
    try:
        yield
    except mpi().Exception as error:
        raise InputError(error.Get_error_string().splitlines()[-1]) from error
