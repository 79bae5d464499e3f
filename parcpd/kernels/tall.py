"""Products with a factor of very many rows, on all threads and a cache's worth at a time.

A search may hold such a factor in float32. The arithmetic here is in float64 all the same.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.devices import beside, host_product
from parcpd.base.types import Array
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.workers import in_turns

TALL_ENTRIES = 1 << 17  # a smaller matrix is still in the cache from its last use
RUN_ENTRIES = 1 << 15


def is_tall(A: Array) -> bool:
    return A.size >= TALL_ENTRIES and type(A) is np.ndarray and len(A) > 16 * A.shape[-1]


def _run_rows(A: Array) -> int:
    return max(64, RUN_ENTRIES // A.shape[1])


def in_runs[T](work: Callable[[slice], T], A: Array) -> list[T]:
    """Call `work` on runs of A's rows. The threads have no say in where those begin."""
    step = _run_rows(A)
    return in_turns(
        lambda n: work(slice(n * step, (n + 1) * step)), ceil_div(len(A), step), 4 * A.size
    )


def by_runs(work: Callable[[slice, Array], object], A: Array) -> Array:
    """A new matrix like A, of which `work` fills each run of rows. They start on cache lines."""
    out = aligned_empty(A.shape, A.dtype)
    in_runs(lambda rows: work(rows, out[rows]), A)
    return out


def inner(a: Array, b: Array) -> Array:
    """a.T @ b, on the host."""
    if not is_tall(a):
        return host_product(a.T, b)

    def product(rows: slice) -> Array:
        left = a[rows].astype(float, copy=False)
        return left.T.dot(left if a is b else b[rows])

    return np.sum(in_runs(product, a), axis=0)


def column_products(a: Array, b: Array) -> Array:
    """The diagonal of a.T @ b."""
    if not is_tall(a):
        return np.einsum("ir,ir->r", a, b, dtype=float)
    ones = np.ones(_run_rows(a))
    return np.sum(in_runs(lambda rows: ones[: len(a[rows])].dot(a[rows] * b[rows]), a), axis=0)


def extrapolated(A: Array, earlier: Array, reach: float) -> Array:
    """Beyond A, by `reach` times the step from `earlier` to it."""
    if not is_tall(A):
        return (1 + reach) * A - reach * earlier
    return by_runs(
        lambda rows, out: np.subtract((1 + reach) * A[rows], reach * earlier[rows], out=out), A
    )


def take_columns(A: Array, order: Array) -> Array:
    """A with its columns in that order. A tall one is overwritten."""
    if not is_tall(A):
        return A.take(order, axis=1)
    in_runs(lambda rows: np.copyto(A[rows], A[rows].take(order, axis=1)), A)
    return A


def column_extremes(A: Array) -> tuple[Array, Array]:
    """Each column's least and greatest entry."""
    if not is_tall(A):
        return A.min(axis=0), A.max(axis=0)

    def extremes(rows: slice) -> list[Array]:
        columns = A[rows].T.copy()  # NumPy is slow to reduce over many short rows
        return [columns.min(axis=1), columns.max(axis=1)]

    found = np.array(in_runs(extremes, A))
    return found[:, 0].min(axis=0), found[:, 1].max(axis=0)


def scaled_columns(A: Array, norms: Array) -> Array:
    """A over `norms`. A tall one is overwritten."""
    if not (is_tall(A) and A.flags.c_contiguous):
        return A / beside(A, norms)
    # Against a long row of the inverses, NumPy's inner loop is not a few entries long.
    inverses, flat = np.tile(1 / norms, _run_rows(A)), A.reshape(-1)

    def scale(rows: slice) -> None:
        run = flat[rows.start * len(norms) : rows.stop * len(norms)]
        run *= inverses[: len(run)]

    in_runs(scale, A)
    return A
