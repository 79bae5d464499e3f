"""The memory in which a small tensor's compiled sweeps work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.jit import cpu
from parcpd.kernels.jit.signature import address_of
from parcpd.kernels.khatri_rao import optimal_split

# Below these, a system needs a pseudo-inverse, or a column must be brought back.
LEAST_PIVOT, LEAST_WEIGHT = 1e-9, 1e-100


class Swept(NamedTuple):
    weights: Array
    factors: list[Array]
    grams: Array
    overlap: float  # <X, Y>


class SmallSweep:
    """Of `scale` times a contiguous block, whose entries may change between the sweeps."""

    def __init__(self, block: Array, rank: int, scale: float) -> None:
        """It raises CompileError if there is no compiler."""
        from parcpd.kernels.dense.sweep_loops import sweep_kernel

        host, order, is_fortran = cpu.host(), block.ndim, not block.flags.c_contiguous
        stored = block.T if is_fortran else block
        split, width = optimal_split(stored.shape), rank + -rank % host.lanes("float64")
        x = stored.reshape(math.prod(stored.shape[:split]), -1)
        starts = list(accumulate(stored.shape, initial=0))
        self.step, self.rank, self.settings = -1 if is_fortran else 1, rank, np.array([0.0, scale])
        self.address = address_of(block)
        self.spans = [slice(*ends) for ends in pairwise(starts)][:: self.step]

        def zeros(*shape: int) -> Array:
            array = aligned_empty((*shape, width), float)
            array[...] = 0
            return array

        results = zeros(starts[-1]), zeros(order, rank), *(checked := zeros(2, order)), zeros()
        self.factors, grams, weights, _, self.overlaps = (each[..., :rank] for each in results)
        self.grams, self.weights = grams[:: self.step], weights[:: self.step][-1]
        self.checked = checked[..., :rank]
        self.run = sweep_kernel(host, block.dtype.name).bind(
            *(x, np.array(starts), np.arange(order)[:: self.step].copy(), self.settings),
            *(*results, zeros(2, rank), zeros(4, max(x.shape))),
            *(rank, width, *x.shape, order, split, starts[-1]),
        )

    @counts_as("contraction")
    def __call__(
        self, factors: Sequence[Array], grams: Sequence[Array], shift: float
    ) -> Swept | None:
        """None where the general sweep must take over."""
        np.concatenate(factors[:: self.step], out=self.factors)
        self.grams[...], self.settings[0] = grams, shift
        self.run()
        weight, pivot = self.checked.min(axis=(1, 2)).tolist()
        overlap = sum(self.overlaps.tolist())
        if not (weight > LEAST_WEIGHT and pivot > LEAST_PIVOT and math.isfinite(overlap)):
            return None
        rows = self.factors.copy()
        return Swept(self.weights.copy(), [rows[s] for s in self.spans], self.grams.copy(), overlap)
