"""A set of processes and its collectives. A group of one never calls MPI."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from parcpd.errors import FitWarning, InputError
from parcpd.model import Array
from parcpd.parallel import halving
from parcpd.parallel.launcher import launched_on_node
from parcpd.parallel.runtime import mpi, world_communicator
from parcpd.partition import share
from parcpd.stopwatch import counts_as

T = TypeVar("T")

MESSAGE_ENTRIES = 1 << 27  # Open MPI refuses counts from 2**31


class Neighbours(NamedTuple):
    """How many processes share this one's node, and how many share its cores."""

    on_node: int
    on_cores: int


class Group:
    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.size: int = 1 if comm is None else comm.size
        self.index: int = 0 if comm is None else comm.rank
        self._parts: dict[tuple[int, ...], Group] = {}

    @counts_as("communication")
    def sum(self, values: Any) -> Array:
        """The elementwise sum over processes. A C-contiguous array is overwritten with it."""
        array = np.ascontiguousarray(values)
        if self.size > 1:
            for piece in _pieces(array):
                self.comm.Allreduce(mpi().IN_PLACE, piece)
        return array

    @counts_as("communication")
    def broadcast(self, value: T, root: int = 0) -> T:
        return self._objects.bcast(value, root) if self.size > 1 else value

    @counts_as("communication")
    def sum_and_divide(self, matrix: Array) -> Array:
        """This process's `share` of the rows of the sum. `matrix` may be overwritten."""
        if self.size == 1:
            return matrix
        if not 0 < matrix.size <= MESSAGE_ENTRIES:
            return self.sum(matrix)[self.share(len(matrix))]
        return halving.sum_and_divide(self.comm, matrix)

    @counts_as("communication")
    def join(self, part: Array, rows: int) -> Array:
        """The matrix of which each process holds its `share` of the rows."""
        if self.size == 1:
            return part
        if 0 < rows * part.shape[1] <= MESSAGE_ENTRIES:
            return halving.join(self.comm, part, rows)
        whole = np.zeros((rows, part.shape[1]))
        whole[self.share(rows)] = part
        return self.sum(whole)

    def sum_each(self, numbers: list[Any]) -> list[Any]:
        return self.sum(np.array(numbers, np.float64)).tolist() if self.size > 1 else numbers

    def share(self, rows: int) -> slice:
        return share(rows, self.size, self.index)

    def copy_root(self, array: Array) -> Array:
        """Process 0's copy of an array that all hold to within rounding."""
        return self.sum(array * (self.index == 0)) if self.size > 1 else array

    @counts_as("communication")
    def all_gather(self, value: T) -> list[T]:
        return self._objects.allgather(value) if self.size > 1 else [value]

    @counts_as("communication")
    def send(self, array: Array, destination: int) -> None:
        for piece in _pieces(np.ascontiguousarray(array)):
            self.comm.Send(piece, destination)

    @counts_as("communication")
    def receive(self, out: Array, source: int) -> None:
        buffer = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        for piece in _pieces(buffer):
            self.comm.Recv(piece, source)
        if buffer is not out:
            out[...] = buffer

    def part(self, colours: tuple[int, ...]) -> Group:
        """The processes of this one's colour, given the colour of each. Collective at first."""
        if len(set(colours)) == self.size:
            return ALONE
        if len(set(colours)) == 1:
            return self
        if colours not in self._parts:
            self._parts[colours] = Group(self.comm.Split(colours[self.index], self.index))
        return self._parts[colours]

    @contextmanager
    def sharing_failure(self) -> Iterator[None]:
        """Raise on every process if the block, which must not communicate, raises on any."""
        try:
            yield
        except Exception as error:
            self.sum([1])
            self.raise_shared(error)
        if self.sum([0])[0]:
            self.raise_shared(None)

    def raise_shared(self, error: Exception | None) -> None:
        """Raise everywhere, once all know that some process holds an error."""
        report = error and (isinstance(error, InputError), type(error).__name__, str(error))
        reports = self.all_gather(report)
        if error is not None:
            raise error
        index, (bad_input, kind, text) = next((i, r) for i, r in enumerate(reports) if r)
        raise InputError(text) if bad_input else RuntimeError(f"process {index}: {kind}: {text}")

    def from_root(self, work: Callable[[], T], root: int = 0) -> T:
        """Do `work` on one process, and share its value or its failure."""
        with self.sharing_failure():
            value: Any = work() if self.index == root else None
        return self.broadcast(value, root)

    def warn(self, notes: Sequence[str], depth: int = 1) -> None:
        """Give process 0's notes as warnings. Where filters make one an error, all raise.

        The user's code is `depth` calls above the caller.
        """
        with self.sharing_failure():
            for note in notes if self.index == 0 else ():
                warnings.warn(note, FitWarning, stacklevel=2 + depth)

    def require_same(self, what: str, value: object) -> None:
        if len(set(self.all_gather(repr(value)))) > 1:
            raise InputError(f"every process must pass the same {what}")

    def require_close(self, what: str, arrays: Sequence[Array]) -> None:
        """For arrays that each process may have computed for itself, with its own rounding."""
        if self.size == 1:
            return
        self.require_same(what, [array.shape for array in arrays])
        ramps = [np.linspace(1, 2, len(array)) / len(array) for array in arrays]
        sums, sizes = (
            np.hstack([ramp @ part(array) for ramp, array in zip(ramps, arrays, strict=True)])
            for part in (np.positive, np.abs)
        )
        self.require_same(what, bool((np.abs(sums - self.broadcast(sums)) > 1e-6 * sizes).any()))

    @cached_property
    def neighbours(self) -> Neighbours:
        cores, launched = own_cores(), launched_on_node()
        if self.size == 1:
            unbound = len(cores) == os.cpu_count()
            return Neighbours(launched, launched if unbound else min(launched, len(cores)))
        node = self.comm.Split_type(mpi().COMM_TYPE_SHARED)
        everyones = node.allgather(cores)
        node.Free()
        # A group may be one of several on the node.
        on_node = max(len(everyones), launched if self.size < mpi().COMM_WORLD.size else 0)
        overlapping = sum(bool(cores & other) for other in everyones)
        return Neighbours(on_node, overlapping * on_node // len(everyones))

    @cached_property
    def _objects(self) -> Any:
        from mpi4py.util.pkl5 import Intracomm  # has no 2 GB limit

        return Intracomm(self.comm)

    def _free(self) -> None:
        for group in (*self._parts.values(), self):
            group.comm.Free()


ALONE = Group()


def group_of(comm: Any = None) -> Group:
    """The group of a caller's communicator (default: world), on a private copy of it."""
    if isinstance(comm, Group):
        return comm
    comm = world_communicator() if comm is None else comm
    if not isinstance(comm, mpi().Intracomm) or not comm:
        raise InputError(f"comm must be an mpi4py intracommunicator; got {comm!r}")
    if comm.Get_attr(_group_key()) is None:  # kept with `comm`, as MPI allows few communicators
        group = Group(comm.Dup())
        _ = group.neighbours  # collective, so it is cached while all are here
        comm.Set_attr(_group_key(), group)
    return comm.Get_attr(_group_key())


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def _group_key() -> int:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, group: group._free())


def _pieces(array: Array) -> list[Array]:
    flat = array.reshape(-1)
    return [flat[start : start + MESSAGE_ENTRIES] for start in range(0, flat.size, MESSAGE_ENTRIES)]
