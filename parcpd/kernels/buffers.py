"""Arrays laid out for the caches."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array
from parcpd.kernels.jit.cpu import LINE_BYTES
from parcpd.kernels.jit.signature import address_of

CACHE_WAY_BYTES, STAGGER_BYTES = 1 << 16, 4096 + LINE_BYTES


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike, fortran: bool = False) -> Array:
    """An array that starts on a cache line, so that vector loads do not straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + LINE_BYTES, np.uint8)
    start = -address_of(raw) % LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape, order="F" if fortran else "C")


class Scratch:
    """Memory that is reused from call to call, because fresh pages cost more than a pass."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.memory = np.empty(0, dtype)
        self._views: dict[tuple[int, int], Array] = {}

    def rows(self, count: int, length: int) -> Array:
        """A matrix whose rows are staggered, so that they do not compete for one cache set."""
        if (view := self._views.get((count, length))) is not None:
            return view
        size = length * self.memory.itemsize
        if size < 8 * CACHE_WAY_BYTES:
            # Rows an odd number of lines apart start in every cache set before any comes again.
            stride = (ceil_div(size, LINE_BYTES) | 1) * LINE_BYTES
        else:
            # Long rows can afford to start a page and a line apart, modulo one way of the cache.
            stride = size + (STAGGER_BYTES - size) % CACHE_WAY_BYTES
        stride //= self.memory.itemsize
        if self.memory.size < count * stride:
            self.memory, self._views = np.empty(0, self.memory.dtype), {}  # frees the old first
            self.memory = aligned_empty((count * stride,), self.memory.dtype)
        view = self.memory[: count * stride].reshape(count, stride)[:, :length]
        return self._views.setdefault((count, length), view)
