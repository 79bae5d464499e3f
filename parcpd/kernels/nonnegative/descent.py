"""Non-negative least squares for many rows at once, by coordinate descent.

A row a minimises f(a) = a @ Z @ a / 2 - a @ m, whose gradient is Z @ a - m. Along coordinate r, f
is a parabola of curvature Z[r, r], so its least value on a[r] >= 0 is at

    a[r] = max(0, a[r] - gradient[r] / Z[r, r]).

A round makes that step for each r in turn. It is the update of hierarchical ALS (HALS).
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from threading import get_ident

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.availability import CompileError, can_compile
from parcpd.kernels.nonnegative import NEGLIGIBLE_PIVOT

KEPT_ENTRIES = 1 << 14  # up to here, setting a workspace up takes as long as the descent


class _Workspace:
    """The kernel's arguments, with rows running fastest, and its scratch, in one array."""

    def __init__(self, rows: int, system_shape: tuple[int, ...]) -> None:
        from parcpd.kernels.nonnegative.descent_loops import descent_kernel

        rank, per_row = system_shape[-1], len(system_shape) == 3
        end = rank * (2 * rows + rank * (rows if per_row else 1))
        # The kernel's scratch: five vectors for each rank, and the factorisation of Z.
        lanes = cpu.LINE_BYTES // 8
        memory = np.empty(end + 5 * rank * lanes + rank**2 * (lanes if per_row else 1))
        self.A, self.M = memory[: 2 * rows * rank].reshape(2, rank, rows).mT
        self.Z = memory[2 * rows * rank : end].reshape(system_shape[::-1]).T
        self.run = descent_kernel(cpu.host(), per_row).bind(memory, rows, rank, _rounds(rank))


def descend(Z: Array, M: Array, present: Array) -> Array:
    """Rows a >= 0 that lower a @ Z @ a / 2 - a @ m. Z is symmetric, and may have a matrix per row.

    Each starts from the better of `present` and its unconstrained solution, both clipped. The
    number of rounds is fixed, so that a row's result does not depend on its neighbours.
    """
    if can_compile():
        with suppress(CompileError):
            return _compiled_descent(Z, M, present)
    return _numpy_descent(Z, M, present)


def _rounds(rank: int) -> int:
    """A round costs rank^2 for each row, so low ranks can afford more."""
    return min(20, max(6, 80 // rank))


def _numpy_descent(Z: Array, M: Array, present: Array) -> Array:
    def objectives(A: Array) -> Array:
        return np.vecdot(A, np.vecdot(Z, A[:, None, :]) / 2 - M)

    inverse = np.linalg.pinv(Z, NEGLIGIBLE_PIVOT, hermitian=True)
    free, present = np.maximum(np.vecdot(inverse, M[:, None, :]), 0), np.maximum(present, 0)
    A = np.where((objectives(free) <= objectives(present))[:, None], free, present)
    curvatures = np.diagonal(Z, axis1=-2, axis2=-1)
    determined = curvatures > NEGLIGIBLE_PIVOT * curvatures.sum(axis=-1, keepdims=True)
    steps = np.divide(1, curvatures, out=np.zeros(curvatures.shape), where=determined)
    rank = M.shape[1]
    for _ in range(_rounds(rank)):
        for r in range(rank):
            slopes = np.vecdot(Z[..., r, :], A) - M[:, r]
            A[:, r] = np.maximum(A[:, r] - slopes * steps[..., r], 0)
    return A


def _compiled_descent(Z: Array, M: Array, present: Array) -> Array:
    small = M.size + Z.size <= KEPT_ENTRIES
    work = _kept(len(M), Z.shape, get_ident()) if small else _Workspace(len(M), Z.shape)
    work.A[...], work.M[...], work.Z[...] = present, M, Z
    work.run()
    return work.A.copy()


@lru_cache(maxsize=32)
def _kept(rows: int, system_shape: tuple[int, ...], thread: int) -> _Workspace:
    """`thread` is in the key so that no two threads share a workspace."""
    return _Workspace(rows, system_shape)
