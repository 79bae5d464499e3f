"""Non-negative least squares for many rows at once, by compiled coordinate descent."""

from __future__ import annotations

from functools import lru_cache, partial
from threading import get_ident

import numpy as np

from parcpd.kernels import cpu
from parcpd.model import Array

KEPT_ENTRIES = 1 << 14  # up to here, setting a workspace up takes as long as the descent


class _Workspace:
    """The kernel's arguments, with rows running fastest, and its scratch, in one array."""

    def __init__(self, rows: int, system_shape: tuple[int, ...]) -> None:
        from parcpd.kernels.loops.descent import descent_kernel

        rank, per_row = system_shape[-1], len(system_shape) == 3
        end = rank * (2 * rows + rank * (rows if per_row else 1))
        memory = np.empty(end + rank * (40 + (8 if per_row else 1) * rank))
        self.A, self.M = memory[: 2 * rows * rank].reshape(2, rank, rows).mT
        self.Z = memory[2 * rows * rank : end].reshape(system_shape[::-1]).T
        kernel, rounds = descent_kernel(cpu.host(), per_row), min(20, max(6, 80 // rank))
        self.run = partial(kernel, memory.ctypes.data, rows, rank, rounds)


def descend(Z: Array, M: Array, present: Array) -> Array:
    """Rows a >= 0 that lower a @ Z @ a / 2 - a @ m. Z is symmetric, and may have a matrix per row.

    Each starts from the better of `present` and its free solution, both clipped. The number of
    rounds is fixed, so that a row's result does not depend on its neighbours.
    """
    small = M.size + Z.size <= KEPT_ENTRIES
    work = _kept(len(M), Z.shape, get_ident()) if small else _Workspace(len(M), Z.shape)
    work.A[...], work.M[...], work.Z[...] = present, M, Z
    work.run()
    return work.A.copy()


@lru_cache(maxsize=32)
def _kept(rows: int, system_shape: tuple[int, ...], thread: int) -> _Workspace:
    return _Workspace(rows, system_shape)
