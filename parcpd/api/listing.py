"""Tensors from lists of entries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.checks import whole_number
from parcpd.base.errors import InputError
from parcpd.base.types import Shape
from parcpd.data.create import checked_shape
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.sparse_tensor import check_storage, stored_as
from parcpd.data.tensor import Tensor
from parcpd.io.formats.entry_lists import listed
from parcpd.io.tables import frame_entries
from parcpd.parallel.group import group_of
from parcpd.parallel.guard import collective


def from_entries(
    indices: Any,
    values: Any,
    shape: Any,
    unlisted: str = "zero",
    *,
    root: int | None = 0,
    storage: str | None = None,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A distributed tensor with those entries. Repeated ones add up.

    Parameters
    ----------
    indices : array_like
        A row for each entry, with its index in each mode, from 0.
    values : array_like
        A number for each entry.
    shape : sequence of int
        Each mode's length. The other processes may pass None for it, as for the entries.
    unlisted : "zero" or "missing"
        What all the other entries are.
    root : int or None
        The process that has the entries. With None, each passes its own part of them.
    storage : "dense" or "sparse", optional
        By default a large tensor with few entries listed is sparse. The model is the same.
    comm, grid, dtype
        As for `distribute`.

    Examples
    --------
    >>> X = parcpd.from_entries([[0, 0, 0], [7, 5, 2]], [1.0, 2.0], (10**6,) * 3)
    >>> X.storage, X.nonzeros
    ('sparse', 2)
    """
    group = group_of(comm)
    with collective(group, unlisted=unlisted, root=root, storage=storage, grid=grid, dtype=dtype):
        check_storage(storage, unlisted or "")
        if root is not None and whole_number("root", root, 0) >= group.size:
            raise InputError(f"root is {root}, but the processes are 0 to {group.size - 1}")
        has_entries = root in (None, group.index)
        with group.sharing_failure():
            shape = checked_shape(shape) if has_entries or shape is not None else None
        if len(shapes := set(group.all_gather(shape)) - {None}) > 1:
            raise InputError("every process must pass the same shape")
        (shape,) = shapes
        with group.sharing_failure():
            entries = _checked(indices, values, shape) if has_entries else Entries.none(len(shape))
        return stored_as(storage, group, entries, shape, unlisted, (), grid, dtype)


def from_table(
    table: Any,
    modes: Any,
    values: Any = None,
    unlisted: str | None = None,
    *,
    storage: str | None = None,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A distributed, labelled tensor from a long table.

    Parameters
    ----------
    table : pandas.DataFrame
        A row for each entry or event. Only that of process 0 is read.
    modes : list of str
        The columns of labels, in the order of the modes.
    values : str, optional
        The column of values. Without it, the rows are counted.
    unlisted : "zero" or "missing", optional
        What the combinations are that have no row. With "zero", repeated rows add up. By default
        they are zero if rows are counted, and otherwise missing.
    storage, comm, grid, dtype
        As for `from_entries`.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"who": ["a", "b", "a"], "hour": [9, 8, 9]})
    >>> parcpd.from_table(log, ["who", "hour"]).gather().tolist()
    [[0.0, 2.0], [1.0, 0.0]]
    """
    group = group_of(comm)
    meaning = {"modes": modes, "values": values, "unlisted": unlisted}
    with collective(group, **meaning, storage=storage, grid=grid, dtype=dtype):
        check_storage(storage, unlisted)
        with group.sharing_failure():
            found = frame_entries(table, modes, values, unlisted) if group.index == 0 else None
        header: Any = group.broadcast(found and found.header())
        entries = Entries(found.indices, found.values) if found else Entries.none(len(header.shape))
        listing = entries, header.shape, header.unlisted, header.axes
        return stored_as(storage, group, *listing, grid, header.dtype if dtype is None else dtype)


def _checked(indices: Any, values: Any, shape: Shape) -> Entries:
    try:
        indices, values = np.asarray(indices), np.asarray(values)
    except ValueError as error:
        raise InputError(f"indices and values must be arrays of numbers: {error}") from error
    indices = indices if indices.size else np.empty((0, len(shape)), int)
    if indices.shape != (values.size, len(shape)) or values.ndim != 1:
        raise InputError(
            f"indices must have a row for each value and a column for each of {len(shape)} modes; "
            f"their shapes are {indices.shape} and {values.shape}"
        )
    if indices.dtype.kind not in "iuf" or values.dtype.kind not in "biuf":
        raise InputError(
            f"indices and values must be real numbers, not {indices.dtype} and {values.dtype}"
        )
    found = listed(indices, values.astype(float), shape, 0, first=0)
    return Entries(found.indices, found.values)
