"""Least squares on a small tensor that one process holds. A plain sweep is one compiled call."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from operator import is_

from parcpd.base.types import Array
from parcpd.data.observed import Observed
from parcpd.kernels.dense.passes import is_large
from parcpd.kernels.dense.small_sweep import SmallSweep
from parcpd.kernels.jit.availability import CompileError, can_compile
from parcpd.kernels.jit.signature import address_of
from parcpd.terms.incomplete import Imputed
from parcpd.terms.least_squares import FLOAT32_FROM, UPDATE_WORK, LeastSquares, Probe

FEWEST_ENTRIES = 100  # a toy is fitted before the compiler has been imported
SOLVE_PRODUCTS = 1 << 17  # with more, BLAS's faster solves repay Python's time


def is_small(observed: Observed) -> bool:
    tensor = observed.tensor
    is_at_hand = tensor.layout.group.size == 1 and (tensor.storage, tensor.device) == (
        "dense",
        "cpu",
    )
    is_in_range = tensor.size >= FEWEST_ENTRIES and not is_large(tensor.size)
    return is_at_hand and is_in_range and 1e-10 < observed.norm < 1e10


class Small(LeastSquares):
    _sweep: SmallSweep | None = None
    _overlap: tuple[Sequence[Probe], float] = (), 0

    def plain_sweep(
        self, probes: Sequence[Probe], shift: float
    ) -> tuple[Array, tuple[Probe, ...]] | None:
        factors, grams, Ls, *_ = zip(*probes, strict=True)
        sweep = self._sweep_at(len(grams[0])) if all(map(is_, factors, Ls)) else None
        if not (swept := sweep and sweep(factors, grams, shift)):
            return None
        found = tuple(map(Probe, swept.factors, grams := tuple(swept.grams), swept.factors, grams))
        self._overlap = found, swept.overlap
        return swept.weights, found

    def core_work(self, rank: int) -> float:
        saved = (self.tensor.ndim - 1) * UPDATE_WORK  # Python is called once, and not for each mode
        return self.sweep_work(rank) - saved * self._is_light(rank)

    def _is_light(self, rank: int) -> bool:
        tensor = self.tensor
        return rank * tensor.size < FLOAT32_FROM and rank**2 * sum(tensor.shape) < SOLVE_PRODUCTS

    def _sweep_at(self, rank: int) -> SmallSweep | None:
        sweep = self._sweep
        if not (self._is_light(rank) and can_compile()):
            return None
        entries = self.block.part(self.layout.box)  # which fills any gaps
        if sweep and (sweep.rank, sweep.address) == (rank, address_of(entries)):
            return sweep
        self._sweep = None
        with suppress(CompileError):
            self._sweep = SmallSweep(entries, rank, 1 / self.norm)
        return self._sweep

    def _inner_product(
        self, weights: Array, probes: Sequence[Probe], mode: int
    ) -> tuple[float, float]:
        if probes is self._overlap[0]:
            return self._overlap[1], 1
        return super()._inner_product(weights, probes, mode)


class SmallImputed(Small, Imputed):
    """With gaps, which each sweep first fills."""
