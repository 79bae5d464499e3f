"""Lists of indices and values, checked and counted from 0."""

from __future__ import annotations

import numpy as np

from parcpd.errors import InputError
from parcpd.io.stored import Listed
from parcpd.model import Array
from parcpd.partition import Shape

LARGEST_INDEX = 2**53  # beyond it, floats skip whole numbers


def listed(indices: Array, values: Array, shape: Shape | None, base: int | Array) -> Listed:
    """`indices` has a row per entry. With no `shape`, each mode ends at its largest index."""
    whole = (indices == np.floor(indices)) & (np.abs(indices) < LARGEST_INDEX)
    _require(whole, indices, "which is not a whole number below 2^53")
    counted = indices.astype(np.int64) - base
    _require(counted >= 0, indices, f"but indices start at {np.min(base)}")
    shape = shape or tuple((counted.max(axis=0) + 1).tolist())
    if len(shape) != indices.shape[1]:
        raise InputError(f"its entries have {indices.shape[1]} indices, but the shape is {shape}")
    _require(counted < shape, indices, f"which is outside the shape {shape}")
    return Listed(shape=shape, dtype=values.dtype, indices=list(counted.T), values=values)


def _require(good: Array, indices: Array, reason: str) -> None:
    if not good.all():
        entry, mode = np.argwhere(~good)[0]
        raise InputError(
            f"entry {entry + 1} has the index {indices[entry, mode]:.15g} in mode {mode}, {reason}"
        )
