"""The least-squares term of a complete tensor: each mode's system, and a model's error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import host_product
from parcpd.base.partition import largest_block
from parcpd.base.types import Array, Shape
from parcpd.data.observed import Observed
from parcpd.kernels.dense.passes import is_large, spare_bytes
from parcpd.kernels.khatri_rao import hadamard
from parcpd.terms.subspace import leading_vectors

# Rounding in <X, Y> and <Y, Y>, relative to the size of their terms. float32's mostly averages out.
ROUNDING = {"float64": 1e-15, "float32": 3e-8}
FLOAT32_FROM = 1 << 21  # multiply-adds in a pass; a shorter one is over before Python's own work
READING_RANK = 10  # below it, a pass waits for memory
UPDATE_WORK = 5e6  # what a core could do in the time that Python takes to update a mode


def float32_copy_bytes(block: Shape, rank: int) -> int:
    """What a search may spend on a float32 copy of the block: nothing, if that is too large."""
    size = 4 * math.prod(block)
    return size if size <= spare_bytes(2 * size, rank) else 0


class Probe(NamedTuple):
    """A factor A with unit columns, and what it contributes to the other modes' updates.

    The rows are this process's. Z is A.T @ L and `gram` is A.T @ A, both over all rows. Where L is
    a mixture of A's columns, A = L @ `unmix`, and `mixing` is that matrix's condition number.
    A and L stay on a GPU if they were solved for there. The small matrices are on the host.
    """

    A: Array
    gram: Array
    L: Array
    Z: Array
    unmix: Array | None = None
    mixing: float = 1


class System(NamedTuple):
    """One mode's update, A @ Z = M, for this process's share of the rows."""

    Z: Array  # one matrix for all rows, or one for each
    M: Array
    symmetric: bool = True  # to rounding; then each row minimises a @ Z @ a / 2 - a @ m
    kept_share: float = 0  # of its present value that an entry must keep, for Z to be trusted
    row_weights: Array | None = None  # a column that multiplies each row's equations
    is_spare: bool = False  # the solution may take M's place

    def by_row(self) -> System:
        """With the weights multiplied in, for a solve that they affect."""
        if (weights := self.row_weights) is None:
            return self
        return System(weights[..., None] * self.Z, weights * self.M)


class Estimate(NamedTuple):
    error: float
    uncertainty: float  # a bound on the rounding in it


UNKNOWN = Estimate(0.0, math.inf)


def dense_sweep_work(shape: Shape, rank: int, passes: float = 2) -> float:
    """A sweep's floating-point operations, with reading and Python's time counted as such too."""
    solves = 6 * rank**2 * sum(shape) + len(shape) * UPDATE_WORK
    return passes * 2 * math.prod(shape) * max(rank, READING_RANK) + solves


class LeastSquares:
    """The term |X - Y|^2, with X over its norm: errors are relative, and nothing overflows."""

    PASSES = 2  # in a sweep
    first_mode = 0  # with which a sweep begins

    def __init__(self, observed: Observed, dtype: DTypeLike | None = None) -> None:
        """With a `dtype` it works on a copy of that type."""
        self.is_rough = dtype is not None
        self.observed, self.missing = observed, observed.missing
        self.tensor, self.layout, self.block = (
            observed.tensor,
            observed.layout,
            observed.block(dtype),
        )
        self.norm = observed.norm or 1.0
        self.eps = float(np.finfo(self.tensor.dtype).eps)
        # Half of the scaling comes before the pass and half after, to stay within float32's range.
        gain = 1 if 1e-10 < self.norm < 1e10 else math.ldexp(1, -math.frexp(self.norm)[1] // 2)
        # In a small tensor, float32 arithmetic would save nothing.
        dtype = dtype or (self.tensor.dtype if is_large(self.tensor.size) else np.float64)
        self.tree, self.rescale = self.block.contraction(gain, dtype), 1 / (gain * self.norm)

    @property
    def rounding(self) -> float:
        return ROUNDING[self.tree.dtype.type.__name__]

    def factor_type(self, mode: int, rank: int) -> DTypeLike:
        return float

    def use_float64(self) -> bool:
        """Make the passes in float64 from now on. False if they already are."""
        if self.tree.dtype == np.float64:
            return False
        self.tree = self.block.contraction(self.tree.gain, np.float64)
        return True

    def gains_from_float32(self, rank: int) -> bool:
        """Whether a float32 copy would save time, and there is memory to spare for it."""
        tensor = self.tensor
        has_room = float32_copy_bytes(largest_block(tensor.shape, tensor.grid), rank) > 0
        in_range = tensor.dtype == np.float64 and 1e-10 < self.norm < 1e10
        is_worth_it = tensor.size * rank >= FLOAT32_FROM and not self.is_rough
        return in_range and is_worth_it and has_room and tensor.storage != "streamed"

    @cached_property
    def in_float32(self) -> LeastSquares:
        return self._in_float32()

    def _in_float32(self) -> LeastSquares:
        return type(self)(self.observed, np.float32)

    def for_compression(self, error: float) -> LeastSquares:
        """The term to read for a core that must resolve that `error`."""
        return self

    def sweep_work(self, rank: int) -> float:
        """That of a sweep in a search, whose passes take half as long where they are in float32."""
        speed = 2 if self.tensor.size * rank >= FLOAT32_FROM else 1
        return dense_sweep_work(self.tensor.shape, rank, self.PASSES / speed)

    def core_work(self, rank: int) -> float:
        """The same, if the term is a core's and has no penalty."""
        return self.sweep_work(rank)

    def plain_work(self, rank: int) -> float:
        """That of an ALS sweep if no entry were missing, to which a search's budget is tied."""
        return dense_sweep_work(self.tensor.shape, rank)

    def singular_vectors(self, mode: int, count: int, rng: np.random.Generator) -> Array:
        """Collective: this process's rows of an unfolding's leading left singular vectors."""
        return leading_vectors(self.observed, self.block, mode, count, rng)

    def begin(self, weights: Array, factors: Sequence[Array], across_sweeps: bool) -> None:
        """A sweep starts from this model; `across_sweeps` if the next starts where it ends."""
        self.tree.across_sweeps = across_sweeps

    def impute(self, model: tuple[Array, Sequence[Array]] | None) -> None:
        """Let any missing entries read as this model's, or as zeros."""

    def mttkrp(self, mode: int, matrices: Sequence[Array]) -> Array:
        """This process's share of the rows that it and the rest of its slab hold.

        They are on the tensor's device.
        """
        rows = np.multiply(self.tree.leaf(mode, matrices).T, self.rescale, dtype=float)
        return self.layout.reduce_scatter(mode, rows)

    def system(self, mode: int, probes: Sequence[Probe], weights: Array) -> System:
        _, _, Ls, Zs, _, _ = zip(*probes, strict=True)
        return System(hadamard(Zs[:mode] + Zs[mode + 1 :]), self.mttkrp(mode, Ls))

    def plain_sweep(
        self, probes: Sequence[Probe], shift: float
    ) -> tuple[Array, tuple[Probe, ...]] | None:
        """What `sweep` gives with no penalty and in least squares, if the term has a faster way."""
        return None

    def error(self, weights: Array, factors: Sequence[Array]) -> float:
        """The true relative error over the observed entries, from one pass."""
        squares = self.block.residual_squares(weights * self.norm, factors, 1 / self.norm)
        return math.sqrt(self.layout.group.sum([squares])[0])

    def misfit(self, error: float, weights: Array, factors: Sequence[Array]) -> float:
        """What a fit minimises, on the scale of the relative `error` of the same model."""
        return error

    def objective(self, loss: float) -> float:
        """In the data's units, from the root of the squared misfit plus the penalties."""
        return (loss * self.norm) * (loss * self.norm) / 2

    def estimate(self, weights: Array, probes: Sequence[Probe], mode: int) -> Estimate:
        """The error with no pass, just after an update of `mode`.

        It expands |X - Y|^2 = 1 - 2 <X, Y> + <Y, Y>, which cancels as the error gets small.
        """
        group = self.layout.group
        squared, size, mixing = group.sum_each(self._expansion(weights, probes, mode))
        if mixing == math.inf or not squared > 0:
            return UNKNOWN
        error = math.sqrt(squared)
        # Rounding moves e^2 by `rounding` times its terms' size, and so e by that over 2e.
        return Estimate(error, self.rounding * size * mixing / group.size / (2 * error))

    def _expansion(self, weights: Array, probes: Sequence[Probe], mode: int) -> list[float]:
        """This process's part of the expansion and of its terms' size, and the `mixing` met."""
        inner, mixing = self._inner_product(weights, probes, mode)
        if self.layout.group.index > 0:
            return [-2 * inner, 0.0, mixing]
        grams = hadamard([probe.gram for probe in probes])
        norm2, sizes = float(self.observed.norm > 0), np.abs(weights)
        model2, size = weights.dot(grams).dot(weights), sizes.dot(np.abs(grams)).dot(sizes)
        if self.is_rough:  # <Y, Y> is in float64 all the same, and the errors in <X, Y> are random
            size = math.sqrt(sizes.dot(sizes))
        return [norm2 - 2 * inner + float(model2), 1 + float(size), mixing]

    def _inner_product(
        self, weights: Array, probes: Sequence[Probe], mode: int
    ) -> tuple[float, float]:
        """This block's part of <X, Y>, and how much the route to it magnifies rounding.

        If the last pass contracted one mode with L, then A = L @ unmix turns its result into that
        of a pass with A. No such change of basis exists for several modes at once.
        """
        factors = [probe.A for probe in probes]
        if self.tensor.block.size == 0:
            return 0.0, 1
        if all(probe.L is probe.A for probe in probes):
            crossed = host_product(self.tree.leaf(mode, factors), factors[mode])
            return self.rescale * float(crossed.diagonal().dot(weights)), 1
        first, *others = (probes[k] for k in self.tree.path[0].consumed)
        if others or first.unmix is None:
            return 0.0, math.inf
        crossed = self.tree.cross_products(factors)
        return self.rescale * float(np.vdot(crossed, first.unmix * weights)), first.mixing
