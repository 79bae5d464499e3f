"""What a solver asks of a tensor: one mode's normal equations, and a model's error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parcpd.errors import InputError
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.reconstruct import residual_squares
from parcpd.kernels.tree import DimensionTree
from parcpd.model import Array
from parcpd.tensor.dense import Tensor

# Rounding in <X, Y> and <Y, Y>, relative to the size of their terms. float32's mostly averages out.
ROUNDING = {"float64": 1e-15, "float32": 3e-8}


class Probe(NamedTuple):
    """A factor A with unit columns, and what it contributes to the other modes' updates.

    The rows are this process's. Z is A.T @ L and `gram` is A.T @ A, both over all rows. Where L is
    a mixture of A's columns, A = L @ `unmix`, and `mixing` is that matrix's condition number.
    """

    A: Array
    gram: Array
    L: Array
    Z: Array
    unmix: Array | None = None
    mixing: float = 1


class Target:
    """A tensor divided by its norm, so that no square overflows and errors are relative."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.layout = tensor, tensor.layout
        self.norm = tensor.survey.norm or 1.0
        self.eps = float(np.finfo(tensor.dtype).eps)
        self.unobserved: list[Array] = []  # for each mode, the slices that hold no data
        # Half of the scaling comes before the pass and half after, to stay within float32's range.
        gain = 1 if 1e-10 < self.norm < 1e10 else math.ldexp(1, -math.frexp(self.norm)[1] // 2)
        self.tree, self.rescale = DimensionTree(tensor.block, gain), 1 / (gain * self.norm)
        if not worth_compiling(tensor.size):  # float32 arithmetic would save nothing
            self.sharpen()

    @property
    def rounding(self) -> float:
        return ROUNDING[self.tree.dtype.name]

    def sharpen(self) -> bool:
        """Make the passes in float64 from now on. False if they already are."""
        if self.tree.dtype == np.float64:
            return False
        self.tree = DimensionTree(self.tensor.block, self.tree.gain, np.float64)
        return True

    def working_bytes(self, rank: int) -> int:
        """The memory that it needs beyond that of a complete tensor."""
        return 0

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        """A sweep starts from this model; `across_sweeps` if the next starts where it ends."""
        self.tree.across_sweeps = across_sweeps

    def clear(self) -> None:
        """Leave the block with nothing in it but data."""

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        """This process's share of the rows that it and the rest of its slab hold."""
        rows = np.multiply(self.tree.leaf(mode, matrices).T, self.rescale, dtype=float)
        return self.layout.slabs[mode].sum_and_divide(rows)

    def normal_equations(self, mode: int, probes: Sequence[Probe]) -> tuple[Array, Array]:
        """Z and M of the update A @ Z = M, for this process's share of the rows."""
        _, _, Ls, Zs, _, _ = zip(*probes, strict=True)
        return hadamard(Zs[:mode] + Zs[mode + 1 :]), self.mttkrp(mode, Ls)

    def error(self, weights: Array, factors: Sequence[Array]) -> float:
        """The true relative error, from one pass."""
        return math.sqrt(self.layout.group.sum([self._squares(weights, factors)])[0])

    def estimate(self, weights: Array, probes: Sequence[Probe], mode: int) -> tuple[float, float]:
        """The error and a bound on its rounding, with no pass, just after an update of `mode`.

        It expands |X - Y|^2 = 1 - 2 <X, Y> + <Y, Y>, which cancels as the error gets small.
        """
        group = self.layout.group
        squared, size, mixing = group.sum_each(self._expansion(weights, probes, mode))
        if mixing == math.inf or not squared > 0:
            return 0.0, math.inf
        error = math.sqrt(squared)
        return error, self.rounding * size * mixing / group.size / (2 * error)

    def _squares(self, weights: Array, factors: Sequence[Array]) -> float:
        return residual_squares(self.tensor.block, weights * self.norm, factors, 1 / self.norm)

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        """This process's part of the expansion and of its terms' size, and the `mixing` met."""
        inner, mixing = self._inner_product(weights, probes, mode)
        if self.layout.group.index > 0:
            return [-2 * inner, 0.0, mixing]
        grams = hadamard([probe.gram for probe in probes])
        norm2, sizes = float(self.tensor.survey.norm > 0), np.abs(weights)
        model2, size = weights.dot(grams).dot(weights), sizes.dot(np.abs(grams)).dot(sizes)
        return [norm2 - 2 * inner + float(model2), 1 + float(size), mixing]

    def _inner_product(
        self, weights: Array, probes: Sequence[Probe], mode: int
    ) -> tuple[float, float]:
        """This block's part of <X, Y>, and how much the route to it magnifies rounding."""
        factors = [probe.A for probe in probes]
        if self.tensor.block.size == 0:
            return 0.0, 1
        if all(probe.L is probe.A for probe in probes):
            crossed = self.tree.leaf(mode, factors).dot(factors[mode])
            return self.rescale * float(crossed.diagonal().dot(weights)), 1
        first, *others = (probes[k] for k in self.tree.path[0].consumed)
        if others or first.unmix is None:
            return 0.0, math.inf
        crossed = self.tree.cross_products(factors)
        return self.rescale * float(np.vdot(crossed, first.unmix * weights)), first.mixing


def require_finite(tensor: Tensor) -> None:
    if (index := tensor.survey.first_infinite) is not None:
        raise InputError(f"the tensor has an infinite entry at index {index}")


def require_fittable(tensor: Tensor) -> None:
    require_finite(tensor)
    if (norm := tensor.survey.norm) == 0:
        raise InputError("every observed entry of the tensor is zero, so there is nothing to fit")
    if not 1e-300 < norm < 1e300:
        raise InputError(f"the tensor's norm, {norm:.3g}, is outside 1e-300 to 1e300")


def require_complete(tensor: Tensor, what: str) -> None:
    if count := tensor.survey.missing:
        raise InputError(f"{what} need every entry, but {count} are missing (NaN)")
