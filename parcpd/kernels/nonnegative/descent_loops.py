"""The compiled loops of non-negative least squares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from parcpd.kernels.jit.builder import Int, Kernel, Pointer, Value
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature
from parcpd.kernels.nonnegative import NEGLIGIBLE_PIVOT


def _signature(cpu: Cpu, system_per_row: bool) -> Signature:
    def shape(n: Any) -> tuple[int]:
        arguments = 2 * n.rows * n.rank + n.rank**2 * (n.rows if system_per_row else 1)
        lanes = cpu.lanes("float64")
        scratch = 5 * n.rank * lanes + n.rank**2 * (lanes if system_per_row else 1)
        return (arguments + scratch,)

    return Signature({"work": Operand("float64", shape, written=True)}, ["rows", "rank", "rounds"])


@compiled(_signature)
def descent_kernel(k: Kernel, system_per_row: bool) -> None:
    """The loops of `descend`. Each vector lane takes one row, so rows run fastest.

    `work` holds the present rows, M, Z and then scratch space. The result replaces the first.
    """
    (work,), (rows, rank, rounds) = k.arrays, k.integers
    z = work + rank * rows * 2
    scratch = z + rank * rank * (rows if system_per_row else 1)
    inverse_pivots, steps, free, slopes, a, lower = (
        _Vectors(k, scratch + rank * (k.lanes * place), k.lanes) for place in range(6)
    )
    with k.loop(0, rows, k.lanes) as i:
        mask = k.first_lanes(rows - i)
        present, m = (_Vectors(k, work + rank * rows * place + i, rows, mask) for place in (0, 1))
        Z = _Vectors(k, z + i, rows, mask) if system_per_row else _Vectors(k, z, None)
        lower = lower if system_per_row else _Vectors(k, lower.first, None)
        with k.builder.if_then(i < (rows if system_per_row else 1)):
            _factorise(k, rank, Z, lower, inverse_pivots, steps, free)
        _substitute(k, rank, lower, inverse_pivots, m, free)
        _choose_start(k, rank, Z, m, present, free, a)
        with k.loop(0, rank) as r:
            slopes[r] = k.builder.fsub(_dot(k, 0, rank, Z.from_(r * rank), a), m[r])
        with k.loop(0, rounds), k.loop(0, rank) as r:
            old = a[r]
            a[r] = new = _clipped(k, k.builder.fsub(old, k.builder.fmul(slopes[r], steps[r])))
            change = k.builder.fsub(new, old)
            with k.loop(0, rank) as s:
                slopes[s] = k.builder.fadd(slopes[s], k.builder.fmul(change, Z[r * rank + s]))
        with k.loop(0, rank) as r:
            present[r] = a[r]


@dataclass(frozen=True)
class _Vectors:
    """Vectors `stride` apart or, with no stride, numbers that every lane shares."""

    k: Kernel
    first: Pointer
    stride: Int | int | None
    mask: Value = None

    def from_(self, index: Int) -> _Vectors:
        return replace(self, first=self.first + (index * self.stride if self.stride else index))

    def __getitem__(self, index: Int) -> Value:
        place = self.from_(index).first
        return self.k.load(place, self.mask) if self.stride else self.k.broadcast(place)

    def __setitem__(self, index: Int, vector: Value) -> None:
        if self.stride:
            self.k.store(self.from_(index).first, vector, self.mask)
        else:
            self.k.store_one(self.first + index, self.k.first_lane(vector))


def _factorise(
    k: Kernel,
    rank: Int,
    Z: _Vectors,
    lower: _Vectors,
    inverse_pivots: _Vectors,
    steps: _Vectors,
    row: _Vectors,
) -> None:
    """Z = L D L.T, and 1 / diagonal(Z). Both inverses are 0 where the data determine nothing."""
    noise = k.accumulator()
    with k.loop(0, rank) as r:
        k.add_product(noise, Z[r * rank + r], k.vector([NEGLIGIBLE_PIVOT] * k.lanes))

    def inverse(value: Value) -> Value:
        sizeable = k.builder.fcmp_ordered(">", value, k.builder.load(noise))
        return k.builder.select(sizeable, k.builder.fdiv(k.vector([1.0] * k.lanes), value), k.zero)

    with k.loop(0, rank) as r:
        with k.loop(0, r + 1) as s:
            row[s] = k.builder.fsub(Z[r * rank + s], _dot(k, 0, s, row, lower.from_(s * rank)))
            with k.builder.if_then(s < r):
                lower[r * rank + s] = lower[s * rank + r] = k.builder.fmul(
                    row[s], inverse_pivots[s]
                )
        inverse_pivots[r], steps[r] = inverse(row[r]), inverse(Z[r * rank + r])


def _substitute(
    k: Kernel, rank: Int, lower: _Vectors, inverse_pivots: _Vectors, m: _Vectors, x: _Vectors
) -> None:
    """Solve L D L.T x = m, where `lower` holds L below its diagonal and L.T above."""
    with k.loop(0, rank) as r:
        x[r] = k.builder.fsub(m[r], _dot(k, 0, r, lower.from_(r * rank), x))
    with k.loop(0, rank) as back:
        r = rank - back - 1
        later = _dot(k, r + 1, rank, lower.from_(r * rank), x)
        x[r] = k.builder.fsub(k.builder.fmul(x[r], inverse_pivots[r]), later)


def _choose_start(
    k: Kernel, rank: Int, Z: _Vectors, m: _Vectors, present: _Vectors, free: _Vectors, a: _Vectors
) -> None:
    """Set `a` to the better of the clipped `present` and `free`.

    The objective f is quadratic, so its change is exactly the gradient at the midpoint times the
    step: f(free) - f(present) = (Z @ (free + present) / 2 - m) @ (free - present).
    """
    half, rise = k.vector([0.5] * k.lanes), k.accumulator()
    with k.loop(0, rank) as r:
        present[r], free[r] = _clipped(k, present[r]), _clipped(k, free[r])
        a[r] = k.builder.fmul(half, k.builder.fadd(present[r], free[r]))
    with k.loop(0, rank) as r:
        slope = k.builder.fsub(_dot(k, 0, rank, Z.from_(r * rank), a), m[r])
        k.add_product(rise, slope, k.builder.fsub(free[r], present[r]))
    falls = k.builder.fcmp_ordered("<=", k.builder.load(rise), k.zero)
    with k.loop(0, rank) as r:
        a[r] = k.builder.select(falls, free[r], present[r])


def _dot(k: Kernel, start: Int | int, stop: Int, x: _Vectors, y: _Vectors) -> Value:
    total = k.accumulator()
    with k.loop(start, stop) as index:
        k.add_product(total, x[index], y[index])
    return k.builder.load(total)


def _clipped(k: Kernel, vector: Value) -> Value:
    return k.builder.select(k.builder.fcmp_ordered(">", vector, k.zero), vector, k.zero)
