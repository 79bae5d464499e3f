"""A set of processes and its collectives. A group of one never calls MPI.

Rows that are on a GPU travel through the host: an MPI that cannot read them there would crash, and
mpi4py cannot tell which kind it has.
"""

from __future__ import annotations

import atexit
import itertools
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.devices import beside, to_host
from parcpd.base.errors import FitWarning, InputError
from parcpd.base.partition import share
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.parallel import halving
from parcpd.parallel.launcher import launched_index_on_node, launched_on_node
from parcpd.parallel.runtime import is_aborting, mpi, needs_mpi, world_communicator

MESSAGE_ENTRIES = 1 << 27  # Open MPI refuses counts from 2**31
SUMMED_ENTRIES = 1 << 20  # at once, since MPI takes a buffer as large as the message


class Neighbours(NamedTuple):
    """How many processes share this one's node and its cores, and its place among the former."""

    on_node: int
    on_cores: int
    index_on_node: int


class Group:
    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.size: int = 1 if comm is None else comm.size
        self.index: int = 0 if comm is None else comm.rank
        self.thread = threading.current_thread()
        self.serial_numbers = itertools.count(1)  # for what the processes make together
        self._parts: dict[tuple[int, ...], Group] = {}

    @counts_as("communication")
    def sum(self, values: Any) -> Array:
        """The elementwise sum over processes. A C-contiguous array is overwritten with it."""
        array = np.ascontiguousarray(values)
        if self.size > 1:
            for piece in _pieces(array, SUMMED_ENTRIES):
                self.comm.Allreduce(mpi().IN_PLACE, piece)
        return array

    @counts_as("communication")
    def broadcast[T](self, value: T, root: int = 0) -> T:
        return self._objects.bcast(value, root) if self.size > 1 else value

    @counts_as("communication")
    def reduce_scatter(self, matrix: Array) -> Array:
        """This process's `share` of the rows of the sum. `matrix` may be overwritten."""
        if self.size == 1:
            return matrix
        if not 0 < matrix.size <= MESSAGE_ENTRIES:
            return beside(matrix, self.sum(to_host(matrix))[self.share(len(matrix))])
        return beside(matrix, halving.reduce_scatter(self.comm, to_host(matrix)))

    @counts_as("communication")
    def allgather_rows(self, part: Array, rows: int) -> Array:
        """The matrix of which each process holds its `share` of the rows."""
        if self.size == 1:
            return part
        if 0 < rows * part.shape[1] <= MESSAGE_ENTRIES:
            return beside(part, halving.allgather_rows(self.comm, to_host(part), rows))
        whole = np.zeros((rows, part.shape[1]))
        whole[self.share(rows)] = to_host(part)
        return beside(part, self.sum(whole))

    @counts_as("communication")
    def maximum(self, values: Array) -> Array:
        """The elementwise largest over processes, in place."""
        for piece in _pieces(values) if self.size > 1 else ():
            self.comm.Allreduce(mpi().IN_PLACE, piece, mpi().MAX)
        return values

    @counts_as("communication")
    def exchanged_counts(self, counts: Array) -> Array:
        """Given how many items this process has for each, how many each has for it."""
        arriving = np.empty_like(counts)
        self.comm.Alltoall(counts, arriving)
        return arriving

    @counts_as("communication")
    def exchange(
        self, rows: Array, counts: Array, arriving: Array, out: Array | None = None
    ) -> Array:
        """Send each process in turn its count of the `rows`, and join those that arrive."""
        out = np.empty((arriving.sum(), *rows.shape[1:]), rows.dtype) if out is None else out
        # As one type, a row keeps the counts far below MPI's limit.
        row = mpi().BYTE.Create_contiguous(rows.itemsize * math.prod(rows.shape[1:])).Commit()
        self.comm.Alltoallv([np.ascontiguousarray(rows), counts, row], [out, arriving, row])
        row.Free()
        return out

    def sum_each(self, numbers: list[Any]) -> list[Any]:
        return self.sum(np.array(numbers, np.float64)).tolist() if self.size > 1 else numbers

    def share(self, rows: int) -> slice:
        return share(rows, self.size, self.index)

    def broadcast_array(self, array: Array) -> Array:
        """Process 0's copy of an array that all hold to within rounding."""
        return self.sum(array * (self.index == 0)) if self.size > 1 else array

    @counts_as("communication")
    def all_gather[T](self, value: T) -> list[T]:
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
        except (Exception, SystemExit) as error:
            self.sum([1])
            self.raise_shared(error)
        if self.sum([0])[0]:
            self.raise_shared(None)

    def raise_shared(self, error: BaseException | None) -> None:
        """Raise everywhere, once all know that some process holds an error."""
        report = error and (isinstance(error, InputError), type(error).__name__, str(error))
        reports = self.all_gather(report)
        if error is not None:
            raise error
        index, (bad_input, kind, text) = next((i, r) for i, r in enumerate(reports) if r)
        raise InputError(text) if bad_input else RuntimeError(f"process {index}: {kind}: {text}")

    def from_root[T](self, work: Callable[[], T], root: int = 0) -> T:
        """Do `work` on one process, and share its value or its failure."""
        with self.sharing_failure():
            value: Any = work() if self.index == root else None
        return self.broadcast(value, root)

    def warn(self, notes: Sequence[str]) -> None:
        """Give process 0's notes as warnings. Where filters make one an error, all raise."""
        if not notes:
            return
        with self.sharing_failure():
            for note in notes if self.index == 0 else ():
                warnings.warn(note, FitWarning, stacklevel=_depth_of_users_code())

    def require_everyone(self) -> None:
        """Open a call. A process that has exited answers from `_answer_calls_at_exit`."""
        if exited := self.sum([0])[0]:
            raise RuntimeError(f"{exited} of the {self.size} processes exited before this call")

    def _answer_calls_at_exit(self) -> None:
        """MPI_Finalize would wait for the others, while they waited in a call for this process."""
        if not (mpi().Is_finalized() or is_aborting()):
            while self.sum([1])[0] < self.size:
                pass

    @cached_property
    def neighbours(self) -> Neighbours:
        cores, launched = own_cores(), launched_on_node()
        if self.size == 1:
            unbound = len(cores) == os.cpu_count()
            on_cores = launched if unbound else min(launched, len(cores))
            return Neighbours(launched, on_cores, launched_index_on_node())
        node = self.comm.Split_type(mpi().COMM_TYPE_SHARED)
        everyones, is_part = node.allgather(cores), self.size < mpi().COMM_WORLD.size
        index = launched_index_on_node() if is_part else node.rank
        node.Free()
        # A group may be one of several on the node.
        on_node = max(len(everyones), launched if is_part else 0)
        overlapping = sum(bool(cores & other) for other in everyones)
        return Neighbours(on_node, overlapping * on_node // len(everyones), index)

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
    if comm is None and not needs_mpi():
        return ALONE
    comm = world_communicator() if comm is None else comm
    if not isinstance(comm, mpi().Intracomm) or not comm:
        raise InputError(f"comm must be an mpi4py intracommunicator; got {comm!r}")
    if comm.size == 1:
        return ALONE
    if comm.Get_attr(_group_key()) is None:  # kept with `comm`, as MPI allows few communicators
        group = Group(comm.Dup())
        _ = group.neighbours  # collective, so it is cached while all are here
        comm.Set_attr(_group_key(), group)
        if comm == mpi().COMM_WORLD:
            atexit.register(group._answer_calls_at_exit)
    return comm.Get_attr(_group_key())


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _depth_of_users_code() -> int:
    """The `stacklevel` at which the caller's warning points outside this package."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals["__name__"].startswith(("parcpd.", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    return depth


@cache
def _group_key() -> int:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, group: group._free())


def _pieces(array: Array, most: int = 0) -> list[Array]:
    flat, step = array.reshape(-1), min(most or MESSAGE_ENTRIES, MESSAGE_ENTRIES)
    return [flat[start : start + step] for start in range(0, flat.size, step)]
