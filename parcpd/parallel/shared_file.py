"""Every process writing its block of one file, through MPI-IO."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from parcpd.errors import InputError
from parcpd.files import PathLike, publish, reserve_beside
from parcpd.model import Array
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group
from parcpd.parallel.runtime import mpi
from parcpd.partition import windows


@contextmanager
def replacing_together(group: Group, path: PathLike) -> Iterator[Path]:
    """Collective: yield one temporary name to all; it becomes `path` if the block succeeds."""
    temporary = group.from_root(lambda: reserve_beside(path))
    try:
        yield temporary
        group.sum([0])  # waits until every process has written
        group.from_root(lambda: publish(temporary, path))
    finally:
        if group.index == 0:
            temporary.unlink(missing_ok=True)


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
    MPI, group = mpi(), grid.group
    step = -1 if fortran else 1
    stored = block.T if fortran else block
    width = encode(np.empty(0, block.dtype)).itemsize
    element = layout = MPI.BYTE.Create_contiguous(width).Commit()
    if block.size:  # Open MPI refuses an empty subarray
        starts = [span.start for span in grid.box[::step]]
        layout = element.Create_subarray(grid.shape[::step], stored.shape, starts).Commit()

    with group.sharing_failure(), ExitStack() as cleanup:
        cleanup.callback(element.free)
        cleanup.callback(layout.free)
        try:
            file = MPI.File.Open(group.comm or MPI.COMM_SELF, str(path), MPI.MODE_RDWR)
            cleanup.callback(file.Close)
            file.Set_view(offset, element, layout)
            for window in windows(stored.shape):
                piece = encode(np.ascontiguousarray(stored[window]))
                status = MPI.Status()
                file.Write([piece, piece.size, element], status)
                if status.Get_count(element) != piece.size:
                    raise InputError(f"cannot write in {path.parent}: is the disk full?")
        except MPI.Exception as error:
            cause = error.Get_error_string().splitlines()[-1]
            raise InputError(f"cannot write in {path.parent}: {cause}") from error
