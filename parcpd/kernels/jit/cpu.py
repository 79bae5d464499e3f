"""The vector unit that kernels are compiled for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

LINE_BYTES = 64
DEPTH = 4  # vectors per register tile, where they run along the tensor
TILE_COLUMNS = 6  # ranks per such tile, with AVX-512
TILE_VECTORS = 3  # vectors per register tile, where they run along the rank


@dataclass(frozen=True)
class Cpu:
    name: str
    features: str

    @cached_property
    def vector_bytes(self) -> int:
        """The width of a kernel's vectors.

        Without AVX-512, kernels use the 16 registers of 32 bytes that AVX2 has. On ARM, LLVM splits
        each across two of NEON's 32 registers of 16 bytes.
        """
        return 64 if "+avx512f" in self.features.split(",") else 32

    def lanes(self, dtype: str) -> int:
        """The elements in one vector."""
        return self.vector_bytes // np.dtype(dtype).itemsize

    @property
    def tile_columns(self) -> int:
        """Weight columns per register tile: DEPTH accumulators and one operand for each."""
        return TILE_COLUMNS * self.vector_bytes // 64

    @property
    def rows_together(self) -> int:
        """Tensor rows per turn of a tile's loop. One row's 12 sums cannot hide the prefetching."""
        return 1 if self.vector_bytes == 64 else 2

    @property
    def panel_ranks(self) -> int:
        """The most ranks in one pass, so that their weights or sums stay in the level-2 cache."""
        return 2 * self.vector_bytes

    @property
    def tile_rows(self) -> int:
        """Tensor rows per register tile, where each has TILE_VECTORS accumulators."""
        return self.vector_bytes // 8


@cache
def host() -> Cpu:
    import llvmlite.binding as llvm  # only work that needs a kernel pays for this import

    return Cpu(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
