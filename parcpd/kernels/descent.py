"""Non-negative least squares for many rows at once, by compiled coordinate descent."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from parcpd.kernels import cpu
from parcpd.model import Array


def descend(Z: Array, M: Array, present: Array) -> Array:
    """Rows a >= 0 that lower a @ Z @ a / 2 - a @ m. Z is symmetric, and may have a matrix per row.

    Each starts from the better of `present` and its free solution, both clipped. The number of
    rounds is fixed, so that a row's result does not depend on its neighbours.
    """
    rows, rank = M.shape
    # One array holds the arguments and the kernel's scratch: each address costs a microsecond.
    end = 2 * M.size + Z.size
    work = np.empty(end + rank * (40 + (8 if Z.ndim == 3 else 1) * rank))
    a, m = work[: 2 * M.size].reshape(2, rank, rows)
    a[...], m[...], work[2 * M.size : end] = present.T, M.T, (Z.T if Z.ndim == 3 else Z).ravel()
    _kernel(cpu.host(), Z.ndim == 3)(work.ctypes.data, rows, rank, min(20, max(6, 80 // rank)))
    return a.T.copy()


@cache
def _kernel(host: cpu.Cpu, system_per_row: bool) -> Callable[..., None]:
    from parcpd.kernels.descent_loops import descent_kernel  # imports LLVM

    return descent_kernel(host, system_per_row)
