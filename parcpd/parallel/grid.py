"""A tensor's shape laid over a grid of processes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from parcpd.base.checks import whole_numbers
from parcpd.base.devices import to_host
from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape, choose_grid, rows_in, share
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Box, Shape
from parcpd.kernels import tall
from parcpd.parallel.group import Group


class Grid:
    """Which block each process holds, and who shares the rows of each mode's factor.

    `slabs[k]` are the processes that hold this one's rows of factor k, and `fibers[k]` those that
    together hold each of its rows once.
    """

    def __init__(self, group: Group, shape: Shape, dims: Any = None, fortran: bool = False) -> None:
        self.group = group
        self.shape = shape
        self.chosen = dims is None
        dims = choose_grid(shape, group.size, fortran) if dims is None else dims
        self.dims = checked_grid(dims, shape, group.size)
        self.box: Any = self.box_of(group.index)
        self.block_shape = box_shape(self.box)
        self.slabs, self.fibers = [], []
        everyone, stride = np.arange(group.size), group.size
        for parts in self.dims:
            stride //= parts
            position = everyone // stride % parts
            self.slabs.append(group.part(tuple(position.tolist())))
            self.fibers.append(group.part(tuple((everyone - position * stride).tolist())))

    def box_of(self, process: int) -> Box:
        spans = []
        for length, parts in zip(self.shape[::-1], self.dims[::-1], strict=True):
            process, position = divmod(process, parts)
            spans.append(share(length, parts, position))
        return tuple(spans[::-1])

    def own_rows(self, factors: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(rows_in(factors, self.box))

    def rows_of(self, mode: int, whole: Array) -> Array:
        """A copy of this process's rows, which does not keep the others in memory."""
        return whole[self.box[mode]].copy()

    def all_rows(self, mode: int, rows: Array) -> Array:
        """The whole of a matrix of which each process holds the rows of its block."""
        whole = np.zeros((self.shape[mode], *rows.shape[1:]))
        if self.slabs[mode].index == 0:  # one source per row makes every copy identical
            whole[self.box[mode]] = to_host(rows)
        return self.group.sum(whole)

    def share_of(self, mode: int, rows: Array) -> Array:
        """The rows that this process solves for, of those that its slab holds."""
        slab = self.slabs[mode]
        return rows[slab.share(len(rows))] if slab.size > 1 else rows

    def reduce_scatter(self, mode: int, rows: Array) -> Array:
        """This process's share of the sum of all that hold those rows. It may overwrite them."""
        return self.slabs[mode].reduce_scatter(rows)

    def allgather_rows(self, mode: int, part: Array) -> Array:
        """The slab's rows, from each process's share of them."""
        slab = self.slabs[mode]
        return slab.allgather_rows(part, self.block_shape[mode]) if slab.size > 1 else part

    def inner(self, mode: int, a: Array, b: Array) -> Array:
        """a.T @ b over all rows of `mode`, on the host."""
        fiber, product = self.fibers[mode], tall.inner(a, b)
        return fiber.sum(product) if fiber.size > 1 else product

    def unstacked(self, stacked: Array) -> list[Array]:
        """Each mode's rows, from a matrix that holds those of all modes in turn."""
        return [stacked[..., span, :] for span in self._stacked_spans]

    def dot(self, a: Array, b: Array) -> float:
        """The inner product of two such stacked matrices, counting each row once."""
        return float(self.group.sum([np.vdot(a * self._counted, b)])[0])

    @cached_property
    def _stacked_spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.block_shape, initial=0))]

    @cached_property
    def _counted(self) -> Array:
        return np.repeat([slab.index == 0 for slab in self.slabs], self.block_shape)[:, None]


def checked_grid(dims: Any, shape: Shape, processes: int) -> Shape:
    dims = whole_numbers("grid", dims, 1)
    if len(dims) != len(shape):
        raise InputError(f"grid {shape_text(dims)} needs {len(shape)} entries, one per mode")
    if (needed := math.prod(dims)) != processes:
        raise InputError(f"grid {shape_text(dims)} needs {needed} processes, not {processes}")
    return dims
