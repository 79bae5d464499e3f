"""The names of the array types that every layer uses."""

from __future__ import annotations

from typing import Any

import numpy as np

from parcpd.base.errors import InputError

Array = np.ndarray
Shape = tuple[int, ...]
Box = tuple[slice, ...]  # a range of indices in each mode


def real_array(name: str, values: Any) -> Array:
    """A finite float64 copy."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array.astype(np.float64, order="C")
