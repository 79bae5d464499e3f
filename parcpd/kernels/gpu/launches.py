"""Choosing cuBLAS or a generated loop, and starting it. No call here waits for the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array
from parcpd.kernels.gpu import cuda, cuda_loops
from parcpd.kernels.gpu.cuda_loops import PASS_TILES, PASS_WARPS, TILE_SIDE, WARP

PANEL_RANKS = 32  # the most whose sums the generated pass holds in registers
LEAST_KEPT = 1 << 15  # with fewer sums to make, it would leave most of the card idle
NARROW_COLUMNS = 16  # cuBLAS pads shorter rows to its tiles: 7 times slower at 2, 2 times at 8
FILLING_THREADS = 1 << 18
BLOCK_THREADS = 256
TENSOR_CORES_FROM = 80  # the compute capability that brought them for float64


def contract(x: Array, w: Array, out: Array) -> bool:
    """out[r, p, q] = sum over j of x[p, j, q] * w[j, r]. False if x must first be converted."""
    pages, length, columns = x.shape
    kept, rank = pages * columns, w.shape[1]
    _require_contiguous((x, x.size), (w, length * rank), (out, rank * kept))
    is_narrow = pages > 1 and 1 < columns < NARROW_COLUMNS
    suits_loop = is_narrow or x.dtype != out.dtype
    if suits_loop and kept >= LEAST_KEPT and out.dtype == np.float64 and _has_tensor_cores():
        _generated_pass(x, w, out)
    elif x.dtype != out.dtype:
        return False
    elif pages == 1 or columns == 1:
        matrix = x[0] if pages == 1 else x[..., 0].T
        cuda.cupy().dot(w.T, matrix, out=out.reshape(rank, kept))
    else:
        _batched_product(x, w, out)
    return True


def contract_each(values: Array, weights: Array) -> Array:
    """out[r, (p, q)] = sum over j of values[r, p, j, q] * weights[j, r]."""
    rank, pages, length, columns = values.shape
    vectors = weights.T.astype(values.dtype, order="C")
    _require_contiguous((values, values.size), (vectors, rank * length))
    out = cuda.cupy().empty((rank, pages * columns), values.dtype)
    lanes_first = columns < TILE_SIDE
    most = BLOCK_THREADS if lanes_first else cuda_loops.MOST_THREADS // WARP
    wanted = max(TILE_SIDE if lanes_first else 1, FILLING_THREADS // out.size)
    lanes = 1 << (min(wanted, most, length).bit_length() - 1)
    sums = BLOCK_THREADS // lanes if lanes_first else max(WARP, BLOCK_THREADS // lanes)
    cuda_loops.narrowing_kernel(values.dtype.type.__name__, lanes_first)(
        (ceil_div(out.size, sums),),
        (lanes, sums) if lanes_first else (sums, lanes),
        (values, vectors, out, *map(np.int64, (out.size, pages, length, columns))),
    )
    return out


def squares(x: Array, model: Array, observed: Array | None, scale: float) -> Array:
    """Parts of the sum of (scale * (x - model))^2 where x is observed. All are laid out alike."""
    out = cuda.cupy().empty(ceil_div(min(x.size, FILLING_THREADS), BLOCK_THREADS))
    masks = [] if observed is None else [observed]
    _require_contiguous(*((a.T if x.flags.fnc else a, x.size) for a in (x, model, *masks)))
    cuda_loops.squares_kernel(x.dtype.type.__name__, bool(masks))(
        (len(out),), (BLOCK_THREADS,), (x, model, out, *masks, np.int64(x.size), np.float64(scale))
    )
    return out


def _generated_pass(x: Array, w: Array, out: Array) -> None:
    (pages, length, columns), rank = x.shape, w.shape[1]
    blocks = ceil_div(pages * columns, PASS_WARPS * PASS_TILES * TILE_SIDE)
    for first in range(0, rank, PANEL_RANKS):
        tiles = ceil_div(min(PANEL_RANKS, rank - first), TILE_SIDE)
        sizes = map(np.int64, (pages * columns, length, columns, rank, first))
        kernel = cuda_loops.pass_kernel(x.dtype.type.__name__, tiles)
        kernel((blocks,), (PASS_WARPS * WARP,), (x, w, out, *sizes))


def _batched_product(x: Any, w: Any, out: Any) -> None:
    """CuPy's matmul would write each page's product apart, and then copy it into place.

    cuBLAS sees a C-ordered matrix as its transpose, so for each page it makes x[p].T @ w.
    """
    (pages, length, columns), rank, api = x.shape, w.shape[1], cuda.cupy().cuda
    blas, (one, zero) = api.cublas, np.array([[1], [0]], x.dtype)
    product = blas.dgemmStridedBatched if x.dtype == np.float64 else blas.sgemmStridedBatched
    product(
        api.get_cublas_handle(), blas.CUBLAS_OP_N, blas.CUBLAS_OP_T, columns, rank, length,
        one.ctypes.data, x.data.ptr, columns, length * columns, w.data.ptr, rank, 0,
        zero.ctypes.data, out.data.ptr, pages * columns, columns, pages,
    )  # fmt: skip


def _has_tensor_cores() -> bool:
    return int(cuda.cupy().cuda.Device().compute_capability) >= TENSOR_CORES_FROM


def _require_contiguous(*arrays: tuple[Array, int]) -> None:
    """The loops take bare addresses, so a slip would read the wrong memory."""
    for array, size in arrays:
        if not array.flags.c_contiguous or array.size != size:
            raise ValueError(f"a GPU kernel needs {size} contiguous entries, not {array.shape}")
