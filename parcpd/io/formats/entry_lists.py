"""Lists of indices and values, checked and counted from 0."""

from __future__ import annotations

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array, Shape
from parcpd.io.stored import Listed

LARGEST_INDEX = 2**53  # beyond it, floats skip whole numbers


def listed(indices: Array, values: Array, shape: Shape, base: int, first: int = 1) -> Listed:
    """`indices` has a row per entry, and messages count those from `first`."""

    def require(good: Array, reason: str) -> None:
        for entry, mode in np.argwhere(~good)[:1] if not good.all() else ():
            index = f"{indices[entry, mode]:.15g}"
            raise InputError(
                f"entry {entry + first} has the index {index} in mode {mode}, {reason}"
            )

    if indices.dtype.kind == "f":
        whole = (indices == np.floor(indices)) & (np.abs(indices) < LARGEST_INDEX)
        require(whole, "which is not a whole number below 2^53")
    if len(shape) != indices.shape[1]:
        raise InputError(f"its entries have {indices.shape[1]} indices, but the shape is {shape}")
    counted = indices.astype(np.int64) - base
    require(counted >= 0, f"but indices start at {base}")
    require(counted < shape, f"which is outside the shape {shape}")
    return Listed(shape=shape, dtype=values.dtype, indices=list(counted.T), values=values)
