"""One pass over a block, viewed as three axes, on the compiled kernels or on BLAS.

The weights w are the Khatri-Rao product of `factors`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from parcpd.kernels import cpu, tiling
from parcpd.kernels.buffers import Scratch, addresses
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.tiling import Panel
from parcpd.kernels.workers import in_parts
from parcpd.model import Array


def contract_middle(
    x: Array, factors: Sequence[Array], out: Array, compiled: bool, scratch: Scratch
) -> None:
    """out[r, p, q] = sum over j of x[p, j, q] * w[j, r]."""
    pages, length, columns = x.shape

    def share_out(run: Callable[[Array, Array], object], out: Array) -> None:
        if pages * 32 > columns:
            in_parts(lambda part: run(x[part], out[:, part]), pages, x.size)
        else:
            in_parts(lambda part: run(x[..., part], out[..., part]), columns, x.size, unit=64)

    if not compiled:
        w = khatri_rao(factors).T.astype(out.dtype, copy=False)
        share_out(lambda x, out: np.matmul(w, x, out=out.swapaxes(0, 1)), out)
        return
    from parcpd.kernels.loops.middle import middle_kernel

    def run(kernel: Callable[..., None], w: Array, sizes: list[int], x: Array, out: Array) -> None:
        strides = length * columns, columns, out.strides[0] // out.itemsize
        kernel(*addresses(x, w, out), *x.shape, *strides, *sizes)

    host, halves = cpu.host(), _halves(factors, out.dtype)
    strip_bytes = cpu.DEPTH * host.vector_bytes * x.itemsize // out.itemsize
    for panel in tiling.middle_panels(len(out), host.panel_ranks, host.tile_columns):
        sums, fetches = out[panel.ranks], strip_bytes // (cpu.LINE_BYTES * panel.tiles) + 1
        patch = tiling.middle_patch(length, columns, x.strides[1], out.itemsize, len(sums))
        kernel = middle_kernel(host, *_types(x, out), panel.width, fetches, patch.staged)
        w = _packed(halves, 1, length, panel, 1, scratch)
        share_out(partial(run, kernel, w, [panel.tiles, panel.wide, *patch[:3]]), sums)


def contract_outer(
    x: Array, factors: Sequence[Array], out: Array, compiled: bool, scratch: Scratch
) -> None:
    """out[r, j] = sum over p and q of x[p, j, q] * w[(p, q), r]. BLAS needs one p."""
    pages, length, columns = x.shape
    if not compiled:
        w = khatri_rao(factors).T.astype(out.dtype, copy=False)
        in_parts(lambda j: np.matmul(w, x[0, j].T, out=out[:, j]), length, x.size, unit=16)
        return
    from parcpd.kernels.loops.outer import outer_kernel

    def run(kernel: Callable[..., None], w: Array, sizes: list[int], out: Array, j: slice) -> None:
        strides = length * columns, out.strides[0] // out.itemsize
        shape = pages, j.stop - j.start, columns
        kernel(*addresses(x[:, j], w, out[:, j]), *shape, *strides, len(out), *sizes)

    host, halves = cpu.host(), _halves(factors, out.dtype)
    lanes = host.vector_bytes // out.itemsize
    group = tiling.best_group(len(out), lanes)
    for panel in tiling.outer_panels(len(out), host.panel_ranks, cpu.TILE_VECTORS, lanes // group):
        sums, fetches = out[panel.ranks], -(-host.tile_rows // panel.tiles)
        patch = tiling.outer_patch(pages, columns, out.itemsize, len(sums))
        variant = panel.width, fetches, group, patch.chunk >= columns
        kernel = outer_kernel(host, *_types(x, out), *variant)
        w = _packed(halves, pages, columns, panel, group, scratch)
        lead = tiling.lead_rows(patch, host.tile_rows, x.itemsize)
        sizes = [panel.tiles, panel.wide, patch.band, patch.chunk, lead]
        in_parts(partial(run, kernel, w, sizes, sums), length, x.size, unit=16)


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
    from parcpd.kernels.loops.packing import packing_kernel

    host, (left, right), vectors = cpu.host(), halves, len(panel.vectors)
    lanes = host.vector_bytes // left.itemsize
    packed = into.rows(1, pages * -(-columns // group) * vectors * lanes)
    kernel = packing_kernel(host, left.dtype.type.__name__, group)
    kernel(*addresses(left, right, panel.vectors, packed), pages, columns, *right.shape, vectors)
    return packed
