"""The dimension tree of a block on a GPU. Its partial results and leaves stay there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from parcpd.base.devices import beside, host_product
from parcpd.base.stopwatch import is_timing
from parcpd.base.types import Array
from parcpd.kernels.dense.tree import DimensionTree
from parcpd.kernels.gpu import cuda, launches
from parcpd.kernels.khatri_rao import khatri_rao


class GpuScratch:
    """As `Scratch`. A partial result is most of a fit's memory, so there is only ever one."""

    def __init__(self, dtype: Any) -> None:
        self.memory = cuda.cupy().empty(0, dtype)

    def rows(self, count: int, length: int) -> Array:
        if self.memory.size < count * length:
            dtype, self.memory = self.memory.dtype, None  # frees the old first
            self.memory = cuda.cupy().empty(count * length, dtype)
        return self.memory[: count * length].reshape(count, length)


class GpuTree(DimensionTree):
    """The matrices may be on the host or on the GPU."""

    scratch_type, on_gpu = GpuScratch, True

    def cross_products(self, factors: Sequence[Array]) -> Array:
        values = self.path[0].values
        kept = [beside(values, factors[k]) for k in self.stored(self.path[0].kept)]
        return host_product(values, khatri_rao([A.astype(self.dtype, copy=False) for A in kept]))

    def _leaf(self, mode: int, matrices: Sequence[Array]) -> Array:
        leaf = beside(self.block, super()._leaf(mode, matrices))
        if is_timing():  # or the time would go to whatever next waits for the GPU
            cuda.wait()
        return leaf

    def _contract_each(self, values: Array, before: int, factors: list[Array]) -> Array:
        length = math.prod(map(len, factors))
        weights = khatri_rao([beside(values, factor) for factor in factors])
        return launches.contract_each(values.reshape(len(values), before, length, -1), weights)
