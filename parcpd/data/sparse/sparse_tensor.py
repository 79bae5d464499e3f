"""A tensor of which each process holds a part of the listed entries, and the choice of storage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import require_cpu
from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Shape
from parcpd.data.create import checked_shape, converted, lay_out, moved, working_dtype
from parcpd.data.sparse.entries import Entries, dealt, fill, joined
from parcpd.data.summary import PIECE_ENTRIES, Summary, merged, summary_of
from parcpd.data.tensor import Tensor
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.sparse.entry_list import EntryList
from parcpd.kernels.sparse.sorting import gathered, index_type, is_sorted
from parcpd.model.axis import Axis
from parcpd.parallel.group import ALONE, Group
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory
from parcpd.parallel.sparse_grid import SparseGrid, sparse_dims
from parcpd.parallel.threads import sized_threads

UNLISTED, STORAGES = ("zero", "missing"), ("dense", "sparse")
ALWAYS_DENSE = 1 << 24  # entries; such a tensor is quick either way, and dense ones can do more
SPARSE_SHARE = 0.05  # listed; from about here, a dense pass is as fast
LISTED_COST = 4
SETUP_BYTES = 48  # for each entry and each index of a mode, while they are sorted


class SparseTensor(Tensor):
    """Made by `load`, `from_entries` and the like. It has no `block`."""

    storage, device = "sparse", "cpu"

    def __init__(
        self,
        group: Group,
        entries: Entries,
        shape: Shape,
        unlisted: str,
        axes: Sequence[Axis] = (),
        grid: Any = None,
    ) -> None:
        """Collective. Each process gives any of the entries, and repeats add up."""
        dims, count = sparse_dims(shape, group.size, grid), len(entries.values)
        most = max(count, sum(group.all_gather(count)) / group.size)
        size = INTERPRETER_BYTES + (SETUP_BYTES + 8 * len(shape)) * most + SETUP_BYTES * sum(shape)
        require_memory(group, size, f"a sparse {shape_text(shape)} tensor")
        self.unlisted, self._has_grid = unlisted, grid is not None
        with sized_threads(group):
            entries = dealt(group, entries, shape, dims)
            if unlisted == "zero" and not entries.values.all():
                entries = entries.chosen(entries.values != 0)
            layout = SparseGrid(group, shape, dims, entries.indices)
            local = [_local(*each) for each in zip(entries.indices, layout.box, shape, strict=True)]
        self.listed = EntryList(local, entries.values, layout.block_shape)
        self._place(layout, axes, None)
        self.nonzeros = int(group.sum([len(entries.values)])[0])
        runs = np.split(entries.values, range(PIECE_ENTRIES, len(entries.values), PIECE_ENTRIES))
        summary = merged(
            group.all_gather(merged([summary_of(run, (slice(0, 0),)) for run in runs]))
        )
        if summary.first_infinite:
            raise InputError("repeated entries add up to a number that is too large")
        absent = self.size - self.nonzeros if unlisted == "missing" else 0
        self.summary = Summary(summary.norm, absent, None)

    @property
    def block(self) -> Array:  # type: ignore[override]
        refuse_sparse("this call and these options")

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)

    @property
    def held_entries(self) -> int:
        return max(1, LISTED_COST * self.nonzeros)

    def __repr__(self) -> str:
        listed = f"nonzeros={self.nonzeros}, unlisted={self.unlisted!r}"
        return f"Tensor(shape={self.shape}, {listed}, grid={self.grid})"

    def entries(self) -> tuple[Array, Array]:
        """This process's listed entries: an n x N array of indices from 0, and their values."""
        own = self.own_entries()
        return np.column_stack(own.indices).astype(np.int64), own.values.astype(float)

    def own_entries(self, which: slice | Array = slice(None)) -> Entries:
        rows: Any = self.layout.box
        pairs = zip(rows, self.listed.indices, self.shape, strict=True)
        indices = [box.astype(index_type(length))[local[which]] for box, local, length in pairs]
        return Entries(indices, self.listed.values[which])

    def with_entries(self, entries: Entries, shape: Shape, axes: Sequence[Axis]) -> SparseTensor:
        """Collective: another tensor on the same processes."""
        grid = self.grid if self._has_grid else None
        return SparseTensor(self.layout.group, entries, shape, self.unlisted, axes, grid)

    def take(self, mode: int, indices: Sequence[int]) -> Tensor:
        places = np.full(self.shape[mode], -1)
        places[indices] = np.arange(len(indices))
        columns, values = self.own_entries()
        kept = places[columns[mode]]
        entries = Entries([*columns[:mode], kept, *columns[mode + 1 :]], values).chosen(kept >= 0)
        shape = *self.shape[:mode], len(indices), *self.shape[mode + 1 :]
        return self.with_entries(entries, shape, self._axes_of(mode, indices))

    def dense(self) -> Tensor:
        """Collective: a copy that holds every entry."""
        group = self.layout.group
        return stored_as("dense", group, self.own_entries(), self.shape, self.unlisted, self.axes)

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_alone("a pickle")
        return _alone, (self.own_entries(), self.shape, self.unlisted, self.axes), self._origin()

    def _whole(self, form: str) -> Array:
        self._require_alone(form)
        return self.dense().block

    def _gathered(self) -> Array | None:
        return self.dense()._gathered()


def refuse_sparse(what: str) -> NoReturn:
    raise InputError(
        f"{what} need a dense tensor, but this one is stored sparse; if it is small enough, load "
        "it with storage='dense' (--storage dense)"
    )


def _alone(entries: Entries, shape: Shape, unlisted: str, axes: Sequence[Axis]) -> SparseTensor:
    return SparseTensor(ALONE, entries, shape, unlisted, axes)


def _local(indices: Array, rows: Any, length: int) -> Array:
    if len(rows) == length and is_sorted(rows):
        return np.ascontiguousarray(indices)
    places = np.empty(length, index_type(len(rows)))
    places[rows] = np.arange(len(rows))
    return gathered(places, indices)


def check_storage(storage: Any, unlisted: Any, *others: str) -> None:
    storages = (*STORAGES, *others)
    for name, value, choices in ("storage", storage, storages), ("unlisted", unlisted, UNLISTED):
        if value is not None and not (isinstance(value, str) and value in choices):
            raise InputError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}")


def suits_sparse(shape: Shape, count: int) -> bool:
    return math.prod(shape) > max(ALWAYS_DENSE, count / SPARSE_SHARE)


def stored_as(
    storage: str | None,
    group: Group,
    entries: Entries,
    shape: Shape,
    unlisted: str,
    axes: Sequence[Axis] = (),
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """Collective: the tensor of all the processes' entries. With no `storage`, it chooses."""
    shape, count = checked_shape(shape), sum(group.all_gather(len(entries.values)))
    dtype = working_dtype(np.dtype(np.float64), dtype)
    if storage == "sparse" or (storage is None and device == "cpu" and suits_sparse(shape, count)):
        require_cpu(device, "sparse storage")
        if dtype == np.float32:
            with group.sharing_failure():
                entries = Entries(entries.indices, converted(entries.values, dtype))
        return SparseTensor(
            group, _without_gaps(group, entries, unlisted), shape, unlisted, axes, grid
        )
    layout = lay_out(group, shape, grid, dtype, device=device)
    block, parts = aligned_empty(layout.block_shape, dtype), []
    if group.size == 1:
        fill(block, entries, unlisted)
        return Tensor(layout, moved(block, device), axes)
    for process in range(group.size):  # one process's part travels at a time
        columns, values = group.broadcast(entries, process)
        inside = np.ones(len(values), bool)
        for column, span in zip(columns, layout.box, strict=True):
            inside &= (column >= span.start) & (column < span.stop)
        parts.append(Entries(columns, values).chosen(inside))
    with group.sharing_failure():
        columns, values = joined(parts)
        places = [c.astype(np.int64) - s.start for c, s in zip(columns, layout.box, strict=True)]
        fill(block, Entries(places, values), unlisted)
    return Tensor(layout, moved(block, device), axes)


def sparse_copy(tensor: Tensor) -> Tensor:
    """Collective: a dense tensor's nonzero entries or, if it has gaps, its observed ones."""
    block, group, has_gaps = tensor.block, tensor.layout.group, tensor.summary.missing
    require_cpu(tensor.device, "sparse storage")
    places = np.nonzero(~np.isnan(block) if has_gaps else block)
    indices = [column + span.start for column, span in zip(places, tensor.slices, strict=True)]
    listing = Entries(indices, block[places]), tensor.shape, "missing" if has_gaps else "zero"
    return stored_as(
        "sparse", group, *listing, tensor.axes, None if tensor.layout.chosen else tensor.grid
    )


def _without_gaps(group: Group, entries: Entries, unlisted: str) -> Entries:
    """Collective. A NaN can be left out only where that makes it missing."""
    with group.sharing_failure():
        if (finite := np.isfinite(entries.values)).all():
            return entries
        is_gap = np.isnan(entries.values) & (unlisted == "missing")
        for entry in np.flatnonzero(~(finite | is_gap))[:1]:
            index = tuple(int(column[entry]) for column in entries.indices)
            raise InputError(
                f"the entry at index {index} is {entries.values[entry]}, but a sparse tensor holds "
                "only finite numbers"
            )
        return entries.chosen(finite)
