"""Float64 vector code with NumPy's operators and names, so that one formula serves both."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from llvmlite import ir

from parcpd.kernels.jit.builder import INT32, INT64, Kernel, Value

MANTISSA_BITS = 52
ROUNDER = 1.5 * 2**MANTISSA_BITS  # adding it leaves the nearest integer in a number's low bits
LOG_2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)  # its multiples are exact
LOG_2_LOW = -4.200915072681085e-11
ROOT_HALF_BITS = struct.unpack("q", struct.pack("d", math.sqrt(0.5)))[0]

type Number = Vector | float


class Vector:
    def __init__(self, maths: VectorMaths, value: Value) -> None:
        self.maths, self.value = maths, value

    def __add__(self, other: Number) -> Vector:
        return self.maths.apply("fadd", self, other)

    def __sub__(self, other: Number) -> Vector:
        return self.maths.apply("fsub", self, other)

    def __rsub__(self, other: Number) -> Vector:
        return self.maths.apply("fsub", other, self)

    def __mul__(self, other: Number) -> Vector:
        return self.maths.apply("fmul", self, other)

    def __truediv__(self, other: Number) -> Vector:
        return self.maths.apply("fdiv", self, other)

    def __rtruediv__(self, other: Number) -> Vector:
        return self.maths.apply("fdiv", other, self)

    def __neg__(self) -> Vector:
        return 0 - self

    def __abs__(self) -> Vector:
        return self.maths.maximum(self, -self)

    def __gt__(self, other: Number) -> Value:
        return self.maths.builder.fcmp_ordered(">", self.value, self.maths.raw(other))

    __radd__, __rmul__ = __add__, __mul__


class VectorMaths:
    """The logarithm and the exponential are good to a few units in the last place."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.builder = kernel, kernel.builder
        self.words = ir.VectorType(INT64, kernel.lanes)

    def of(self, value: Value) -> Vector:
        return Vector(self, value)

    def raw(self, number: Number) -> Value:
        return number.value if isinstance(number, Vector) else self.kernel.vector(float(number))

    def apply(self, operation: str, a: Number, b: Number) -> Vector:
        instruction = getattr(self.builder, operation)
        return self.of(instruction(self.raw(a), self.raw(b), flags=["contract"]))

    def where(self, condition: Value, yes: Number, no: Number) -> Vector:
        return self.of(self.builder.select(condition, self.raw(yes), self.raw(no)))

    def maximum(self, a: Vector, b: Number) -> Vector:
        return self.where(a > b, a, b)

    def minimum(self, a: Vector, b: Number) -> Vector:
        return self.where(a > b, b, a)

    def log(self, x: Vector) -> Vector:
        """Of a positive, normal x = 2^e f, with f within sqrt(2) of 1: log f = 2 atanh(s)."""
        builder, bits = self.builder, self.builder.bitcast(x.value, self.words)
        e = builder.ashr(builder.sub(bits, self.words(ROOT_HALF_BITS)), self.words(MANTISSA_BITS))
        f = self._from_bits(builder.sub(bits, builder.shl(e, self.words(MANTISSA_BITS))))
        short = builder.trunc(e, ir.VectorType(INT32, self.kernel.lanes))  # AVX2 converts no other
        return self.of(builder.sitofp(short, self.kernel.vector)) * math.log(2) + _twice_atanh(
            (f - 1) / (f + 1)
        )

    def log1p(self, x: Vector) -> Vector:
        """For x from 0 to 1. A small x would lose its digits in 1 + x."""
        is_small = self.of(self.raw(math.sqrt(2) - 1)) > x
        s = self.where(is_small, x, x - 1) / (x + self.where(is_small, 2, 3))
        return self.where(is_small, 0, math.log(2)) + _twice_atanh(s)

    def exp(self, x: Vector) -> Vector:
        """Of x <= 0, which is n log 2 + r: 2^n times Taylor's series in r."""
        builder, x = self.builder, self.maximum(x, -700)
        rounded = x * (1 / math.log(2)) + ROUNDER
        n = rounded - ROUNDER
        r = x - n * LOG_2_HIGH - n * LOG_2_LOW
        series = _polynomial(r, [1 / math.factorial(power) for power in range(13)])
        power = builder.shl(builder.bitcast(rounded.value, self.words), self.words(MANTISSA_BITS))
        return self._from_bits(builder.add(builder.bitcast(series.value, self.words), power))

    def _from_bits(self, bits: Value) -> Vector:
        return self.of(self.builder.bitcast(bits, self.kernel.vector))


def _twice_atanh(s: Vector) -> Vector:
    """log((1 + s) / (1 - s)), for |s| up to 0.172."""
    return s * _polynomial(s * s, [2 / (2 * power + 1) for power in range(10)])


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total
