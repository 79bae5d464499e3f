"""Spreading an object that one process holds over all of them."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from parcpd.base.checks import whole_number
from parcpd.base.errors import InputError
from parcpd.data.create import scatter
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.sparse_tensor import stored_as
from parcpd.data.tensor import Tensor
from parcpd.io.objects import labelled, sparse_listing
from parcpd.parallel.group import group_of
from parcpd.parallel.guard import collective


def distribute(
    array: Any,
    root: int = 0,
    *,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """A distributed copy of the array that one process holds.

    Parameters
    ----------
    array : array_like
        The tensor, with NaN or a NumPy mask where entries are missing, or a labelled array or
        table. Processes other than `root` may pass None.
    root : int
        The process that holds it.
    comm : mpi4py.MPI.Intracomm, optional
        The processes that hold it. By default, all of them.
    grid : sequence of int, optional
        The number of processes along each mode. By default it is chosen from the shape.
    dtype : "float64" or "float32", optional
        By default float32 stays, and all else becomes float64.
    device : "cpu" or "gpu"
        Where each process keeps its block, and so where fits of the tensor run.

    Examples
    --------
    >>> parcpd.distribute(np.ones((4, 5, 6))).shape
    (4, 5, 6)
    """
    group = group_of(comm)
    with collective(group, root=root, grid=grid, dtype=dtype, device=device):
        if whole_number("root", root, 0) >= group.size:
            raise InputError(f"root is {root}, but the processes are 0 to {group.size - 1}")
        with group.sharing_failure():
            listing = sparse_listing(array) if group.index == root else None
        if facts := group.broadcast(listing and listing[1:], root):
            entries = listing[0] if listing else Entries.none(len(facts[0]))
            return stored_as(None, group, entries, *facts, (), grid, dtype, device)
        with group.sharing_failure():
            values, axes = labelled(array) if group.index == root else (None, ())
        tensor = scatter(group, values, root, grid, dtype, device)
        tensor.axes = group.broadcast(axes, root) or tensor.axes
        return tensor
