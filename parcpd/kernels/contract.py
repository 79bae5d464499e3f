"""One pass over a block, viewed as three axes, on the compiled kernels or on BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.workers import in_parts
from parcpd.model import Array
from parcpd.partition import share

PAGE_BYTES = 4096
CHUNK_BYTES = 4096
PANEL_RANKS = 128  # so that a panel's weights or sums stay in the level-2 cache


@dataclass(frozen=True)
class Panel:
    """A range of ranks in register tiles: `wide` of the first width, and the rest one narrower."""

    ranks: slice
    widths: list[int]
    wide: int
    kernel: Callable[..., None]


def contract_middle(x: Array, weights: Array, out: Array, compiled: bool) -> None:
    """out[r, p, q] = sum over j of x[p, j, q] * weights[j, r]."""
    pages, length, columns = x.shape
    panels = list(_panels(x, out, along_rank=False)) if compiled else []
    weights = weights.astype(out.dtype, copy=False)

    def run(x: Array, out: Array) -> None:
        if not compiled:
            np.matmul(weights.T, x, out=out.swapaxes(0, 1))
        for panel in panels:
            w, sums = np.ascontiguousarray(weights[:, panel.ranks]), out[panel.ranks]
            sizes = (*x.shape, length * columns, columns, _strides(out)[0], len(sums), panel.wide)
            band, chunk = middle_blocking(columns * x.itemsize, len(sums))
            panel.kernel(*_addresses(x, w, sums), *sizes, band, chunk // out.itemsize)

    if pages * 32 > columns:
        in_parts(lambda part: run(x[part], out[:, part]), pages, x.size)
    else:
        in_parts(lambda part: run(x[..., part], out[..., part]), columns, x.size, unit=64)


def middle_blocking(row_bytes: int, rank: int) -> tuple[int, int]:
    """How many rows to stream at once, and how many bytes of each.

    Few long streams read fastest, and more of them reload the sums less often. Rows that alias
    must not overfill their 12-way sets of the level-1 cache.
    """
    band, chunk = (16, 4 * CHUNK_BYTES) if rank <= 16 else (32, CHUNK_BYTES)
    return min(band, max(12, int(8 / aliasing(row_bytes)))), chunk


def aliasing(row_bytes: int) -> float:
    """The fraction of rows that begin at the same place in a page."""
    return math.gcd(row_bytes, PAGE_BYTES) / PAGE_BYTES


def contract_outer(x: Array, weights: Array, out: Array, compiled: bool, scratch: Scratch) -> None:
    """out[r, j] = sum over p and q of x[p, j, q] * weights[(p, q), r]. BLAS needs one p."""
    pages, length, columns = x.shape
    if not compiled:
        w = weights.T.astype(out.dtype, copy=False)
        in_parts(lambda j: np.matmul(w, x[0, j].T, out=out[:, j]), length, x.size, unit=16)
        return
    chunk = CHUNK_BYTES // out.itemsize

    def run(panel: Panel, w: Array, rows: slice) -> None:
        sums = out[panel.ranks, rows]
        sizes = (pages, sums.shape[1], columns, length * columns, _strides(out)[0], len(sums))
        tiling = (sum(panel.widths), panel.wide, max(1, chunk // columns), chunk)
        panel.kernel(*_addresses(x[:, rows], w, sums), *sizes, *tiling)

    for panel in _panels(x, out, along_rank=True):
        packed = _packed(weights[:, panel.ranks], panel.widths, scratch)
        in_parts(partial(run, panel, packed), length, x.size, unit=16)


def _panels(x: Array, out: Array, along_rank: bool) -> Iterator[Panel]:
    from parcpd.kernels import tiles  # imports LLVM

    host, rank = cpu.host(), len(out)
    if along_rank:
        build, unit = tiles.outer_kernel, host.vector_bytes // out.itemsize
        widest, lines = cpu.TILE_VECTORS, host.tile_rows
    else:
        build, unit, widest, lines = tiles.middle_kernel, 1, host.tile_columns, cpu.DEPTH
    count = -(-rank // (PANEL_RANKS * host.vector_bytes // 64))
    for index in range(count):
        units = share(-(-rank // unit), count, index)
        total = units.stop - units.start
        tile_count = -(-total // widest)
        width = -(-total // tile_count)
        wide = total - tile_count * (width - 1)
        kernel = build(host, x.dtype.name, out.dtype.name, width, -(-lines // tile_count))
        widths = [width] * wide + [width - 1] * (tile_count - wide)
        yield Panel(slice(units.start * unit, units.stop * unit), widths, wide, kernel)


def _packed(weights: Array, widths: list[int], scratch: Scratch) -> Array:
    """The columns of each tile in turn, the last padded with zeros to whole vectors."""
    rows, lanes = len(weights), cpu.host().vector_bytes // scratch.memory.itemsize
    packed = scratch.rows(1, rows * sum(widths) * lanes)[0]
    for first, last in pairwise(accumulate((width * lanes for width in widths), initial=0)):
        tile, columns = packed[first * rows : last * rows].reshape(rows, -1), weights[:, first:last]
        tile[:, : columns.shape[1]] = columns
        tile[:, columns.shape[1] :] = 0
    return packed


def _strides(array: Array) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


def _addresses(*arrays: Array) -> list[int]:
    return [array.ctypes.data for array in arrays]
