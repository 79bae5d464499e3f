"""One pass over a block, on the compiled kernels, on BLAS or on a GPU.

The block is viewed as x[p, j, q], whose axes are called pages, length and columns. The weights w
are the Khatri-Rao product of `factors`. Where `compiled` is asked for but the compiler fails, BLAS
does the pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.devices import beside, on_gpu, piece_size
from parcpd.base.partition import windows
from parcpd.base.types import Array
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense import tiling
from parcpd.kernels.dense.tiling import Panel
from parcpd.kernels.gpu import launches
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError, can_compile
from parcpd.kernels.jit.signature import CheckedFunction
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.workers import in_parts

COPIED_ENTRIES = 1 << 19  # the most of a block that a thread converts or reorders for BLAS at once


def contract_middle(
    x: Array, factors: Sequence[Array], out: Array, compiled: bool, scratch: Scratch
) -> None:
    """out[r, p, q] = sum over j of x[p, j, q] * w[j, r]."""
    if on_gpu(x):
        w = _gpu_weights(factors, out)
        return None if launches.contract(x, w, out) else _blas_middle(w.T, x, out)
    if compiled and can_compile():
        with suppress(CompileError):
            return _compiled_middle(x, factors, out, scratch)
    w = khatri_rao(factors).T.astype(out.dtype, copy=False)
    _share_middle(partial(_blas_middle, w), x, out)


def contract_outer(
    x: Array, factors: Sequence[Array], out: Array, compiled: bool, scratch: Scratch
) -> None:
    """out[r, j] = sum over p and q of x[p, j, q] * w[(p, q), r]."""
    if on_gpu(x):
        w = _gpu_weights(factors, out)
        done = len(x) == 1 and launches.contract(x[0, ..., None], w, out)
        return None if done else _blas_outer(w.T, x, out)
    if compiled and can_compile():
        with suppress(CompileError):
            return _compiled_outer(x, factors, out, scratch)
    w = khatri_rao(factors).T.astype(out.dtype, copy=False)
    _share_outer(partial(_blas_outer, w), x, out)


def _gpu_weights(factors: Sequence[Array], out: Array) -> Array:
    w = khatri_rao([beside(out, factor) for factor in factors])
    return w.astype(out.dtype, order="C", copy=False)


def _share_middle(run: Callable[[Array, Array], None], x: Array, out: Array) -> None:
    """Give each thread a range of pages or, where those are few, of columns."""
    pages, _, columns = x.shape
    if pages * 32 > columns:
        in_parts(lambda part: run(x[part], out[:, part]), pages, x.size)
    else:
        in_parts(lambda part: run(x[..., part], out[..., part]), columns, x.size, unit=64)


def _share_outer(run: Callable[[Array, Array], None], x: Array, out: Array) -> None:
    """Give each thread a range of j."""
    in_parts(lambda part: run(x[:, part], out[:, part]), x.shape[1], x.size, unit=16)


def _blas_middle(w: Array, x: Array, out: Array) -> None:
    if x.dtype == out.dtype or x.size <= COPIED_ENTRIES:
        np.matmul(w, x, out=out.swapaxes(0, 1))
        return
    # BLAS takes one dtype, and NumPy would convert all of x for it.
    out[...] = 0
    for p, j, q in windows(x.shape, _window_entries(x, out)):
        out[:, p, q] += (w[:, j] @ x[p, j, q]).swapaxes(0, 1)


def _blas_outer(w: Array, x: Array, out: Array) -> None:
    pages, _, columns = x.shape
    if pages == 1 and (x.dtype == out.dtype or x.size <= COPIED_ENTRIES):
        np.matmul(w, x[0].T, out=out)
        return
    # Several pages are not one matrix, so each window is copied into one, in the dtype of `out`.
    out[...] = 0
    w = w.reshape(len(w), pages, columns)
    for p, j, q in windows(x.shape, _window_entries(x, out)):
        out[:, j] += np.tensordot(w[:, p, q], x[p, j, q], axes=([1, 2], [0, 2]))


def _window_entries(x: Array, out: Array) -> int:
    """Few enough that neither a window's copy nor its share of `out` exceeds COPIED_ENTRIES."""
    return piece_size(x, COPIED_ENTRIES) // max(1, ceil_div(out.size, x.size))


def _compiled_middle(x: Array, factors: Sequence[Array], out: Array, scratch: Scratch) -> None:
    from parcpd.kernels.dense.middle_loops import middle_kernel

    _, length, columns = x.shape

    def run(kernel: CheckedFunction, w: Array, sizes: list[int], x: Array, out: Array) -> None:
        strides = length * columns, columns, out.strides[0] // out.itemsize
        kernel(x, w, out, *x.shape, *strides, *sizes)

    host, halves = cpu.host(), _halves(factors, out.dtype)
    strip_bytes = cpu.DEPTH * host.vector_bytes * x.itemsize // out.itemsize
    for panel in tiling.middle_panels(len(out), host.panel_ranks, host.tile_columns):
        sums = out[panel.ranks]
        # Between them, a strip's tiles prefetch at least as many cache lines as they read.
        fetches = host.rows_together * strip_bytes // (cpu.LINE_BYTES * panel.tiles) + 1
        if host.vector_bytes == cpu.LINE_BYTES:
            patch = tiling.middle_patch(length, columns, x.strides[1], out.itemsize, len(sums))
        else:
            patch = tiling.narrow_middle_patch(length, columns, out.itemsize, len(sums))
        kernel = middle_kernel(host, *_types(x, out), panel.width, fetches, patch.staged)
        w = _packed(halves, 1, length, panel, 1, scratch)
        sizes = [panel.tiles, panel.wide, patch.band, patch.chunk, patch.span]
        _share_middle(partial(run, kernel, w, sizes), x, sums)


def _compiled_outer(x: Array, factors: Sequence[Array], out: Array, scratch: Scratch) -> None:
    from parcpd.kernels.dense.outer_loops import outer_kernel

    pages, length, columns = x.shape

    def run(kernel: CheckedFunction, w: Array, sizes: list[int], x: Array, out: Array) -> None:
        strides = length * columns, out.strides[0] // out.itemsize
        kernel(x, w, out, *x.shape, *strides, len(out), *sizes)

    host, halves = cpu.host(), _halves(factors, out.dtype)
    lanes = host.vector_bytes // out.itemsize
    group = tiling.best_group(len(out), lanes)
    for panel in tiling.outer_panels(len(out), host.panel_ranks, cpu.TILE_VECTORS, lanes // group):
        sums = out[panel.ranks]
        fetches = ceil_div(host.tile_rows, panel.tiles)  # the tiles share out the rows to prefetch
        patch = tiling.outer_patch(pages, columns, out.itemsize, len(sums))
        whole_rows = patch.chunk >= columns
        kernel = outer_kernel(host, *_types(x, out), panel.width, fetches, group, whole_rows)
        w = _packed(halves, pages, columns, panel, group, scratch)
        lead = tiling.lead_rows(patch, host.tile_rows, x.itemsize)
        sizes = [panel.tiles, panel.wide, patch.band, patch.chunk, lead]
        _share_outer(partial(run, kernel, w, sizes), x, sums)


def _types(x: Array, out: Array) -> tuple[str, str]:
    return x.dtype.type.__name__, out.dtype.type.__name__  # several times faster than dtype.name


def _halves(factors: Sequence[Array], dtype: np.dtype) -> tuple[Array, Array]:
    """Two matrices of `dtype` that have the factors' Khatri-Rao product."""
    if len(factors) == 1:
        return np.ones((1, factors[0].shape[1]), dtype), np.ascontiguousarray(factors[0], dtype)
    split = optimal_split([len(factor) for factor in factors])
    left, right = khatri_rao(factors[:split]), khatri_rao(factors[split:])
    if dtype != left.dtype:  # a half may be out of range where the product is not
        exponents = np.frexp(np.abs(left).max(axis=0))[1]
        left, right = np.ldexp(left, -exponents), np.ldexp(right, exponents)
    return np.ascontiguousarray(left, dtype), np.ascontiguousarray(right, dtype)


def _packed(
    halves: tuple[Array, Array], pages: int, columns: int, panel: Panel, group: int, into: Scratch
) -> Array:
    """The weights of the ranks in `panel`, in the order in which a pass reads them."""
    from parcpd.kernels.dense.packing_loops import packing_kernel

    host, (left, right), vectors = cpu.host(), halves, len(panel.vectors)
    lanes = host.vector_bytes // left.itemsize
    packed = into.rows(1, pages * ceil_div(columns, group) * vectors * lanes)
    kernel = packing_kernel(host, left.dtype.type.__name__, group)
    kernel(left, right, panel.vectors, packed, pages, columns, *right.shape, vectors)
    return packed
