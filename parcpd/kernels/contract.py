"""One pass over a block, viewed as three axes, on the compiled kernels or on BLAS."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from parcpd.kernels import cpu
from parcpd.kernels.workers import in_parts
from parcpd.model import Array

BAND = 16  # rows streamed at once; the hardware prefetcher follows no more
CHUNK_BYTES = 4096
TILES_PER_PANEL = 22  # so that a panel's weights or sums stay in the level-2 cache


def contract_middle(x: Array, weights: Array, out: Array, compiled: bool) -> None:
    """out[r, p, q] = sum over j of x[p, j, q] * weights[j, r]."""
    pages, _, columns = x.shape
    panels = list(_panels("middle_kernel", x, out)) if compiled else []

    def run(x: Array, out: Array) -> None:
        if not compiled:
            np.matmul(weights.T, x, out=out.swapaxes(0, 1))
        for panel, kernel, wide in panels:
            w, sums = np.ascontiguousarray(weights[:, panel]), out[panel]
            sizes = (*x.shape, *strides, _strides(out)[0], len(sums), wide)
            kernel(*_addresses(x, w, sums), *sizes, BAND, _chunk(out))

    strides = (x[0].size, columns)
    if pages * 32 > columns:
        in_parts(lambda part: run(x[part], out[:, part]), pages, x.size)
    else:
        in_parts(lambda part: run(x[..., part], out[..., part]), columns, x.size, unit=64)


def contract_outer(x: Array, weights: Array, out: Array, compiled: bool) -> None:
    """out[r, j] = sum over p and q of x[p, j, q] * weights[r, (p, q)]. BLAS needs one p."""
    pages, length, columns = x.shape
    panels = list(_panels("outer_kernel", x, out)) if compiled else []
    blocking = max(1, _chunk(out) // columns), outer_chunk(columns, out.itemsize)

    def run(rows: slice) -> None:
        if not compiled:
            np.matmul(weights, x[0, rows].T, out=out[:, rows])
        for panel, kernel, wide in panels:
            w, sums = weights[panel], out[panel, rows]
            strides = (length * columns, _strides(w)[0], _strides(out)[0])
            sizes = (pages, sums.shape[1], columns, *strides, len(w), wide)
            kernel(*_addresses(x[:, rows], w, sums), *sizes, *blocking)

    in_parts(run, length, x.size, unit=16)


def outer_chunk(columns: int, itemsize: int) -> int:
    """The length of equal chunks, of whole cache lines, that are each near CHUNK_BYTES."""
    count, line = max(1, round(columns * itemsize / CHUNK_BYTES)), cpu.LINE_BYTES // itemsize
    return -(-columns // (count * line)) * line


def _panels(name: str, x: Array, out: Array) -> Iterator[tuple[slice, Callable[..., None], int]]:
    """Divide the rank into panels and those into tiles whose widths differ by one at most.

    Yields each panel, its kernel and its number of wide tiles.
    """
    from parcpd.kernels import tiles  # imports LLVM

    host, rank = cpu.host(), len(out)
    count = -(-rank // (TILES_PER_PANEL * host.tile_columns))
    for index in range(count):
        panel = slice(rank * index // count, rank * (index + 1) // count)
        columns = panel.stop - panel.start
        tile_count = -(-columns // host.tile_columns)
        width, fetches = -(-columns // tile_count), -(-cpu.DEPTH // tile_count)
        kernel = getattr(tiles, name)(host, x.dtype.name, out.dtype.name, width, fetches)
        yield panel, kernel, columns - tile_count * (width - 1)


def _chunk(out: Array) -> int:
    return CHUNK_BYTES // out.itemsize


def _strides(array: Array) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


def _addresses(*arrays: Array) -> list[int]:
    return [array.ctypes.data for array in arrays]
