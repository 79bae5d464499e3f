"""Short stand-ins for arguments, by which processes tell whether they were given the same."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.devices import to_host
from parcpd.base.types import Array

# Processes may each have computed an array, with their own rounding.
ROUNDING = 1e-6
# A larger array is sampled. Only tensors up to this size are copied whole to every process; of a
# larger one's mask each process reads its own part, so an unnoticed difference does no harm.
ENTRIES_COMPARED = 1 << 21
GOLDEN_RATIO = (1 + 5**0.5) / 2


class Digest(NamedTuple):
    text: str
    sums: tuple[Array, ...] = ()  # of the arrays in it, from `_column_sums`

    def matches(self, other: Digest) -> bool:
        pairs = zip(self.sums, other.sums, strict=False)
        return self.text == other.text and all(
            np.allclose(a, b, rtol=0, atol=ROUNDING) for a, b in pairs
        )


def digest(value: Any) -> Digest:
    if isinstance(value, os.PathLike):
        return Digest(repr(os.fspath(value)))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Real):
        return Digest(repr(value).removesuffix(".0"))
    if hasattr(value, "serial_number"):  # a distributed tensor
        return Digest(f"tensor number {value.serial_number}")
    value = getattr(value, "model", value) if hasattr(value, "rel_error") else value  # a Result
    if hasattr(value, "slices") and hasattr(value, "factors"):  # a distributed model
        return digest(value.weights)
    for factors in "factors", "factor_matrices":
        if hasattr(value, factors):
            return digest([value.weights, getattr(value, factors), getattr(value, "axes", ())])
    if isinstance(value, Mapping):
        return digest(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, list | tuple | range):
        parts = [digest(item) for item in value]
        text = f"[{', '.join(part.text for part in parts)}]"
        return Digest(text, tuple(sums for part in parts for sums in part.sums))
    if isinstance(value, type | np.dtype):
        return Digest(getattr(value, "__name__", str(value)))
    if hasattr(value, "__array__"):
        return _of_array(np.ma.filled(np.ma.asarray(to_host(value)), 0))
    if callable(value):
        return Digest("a function")
    return Digest(re.sub(r" at 0x\w+", "", repr(value)))


def _of_array(array: Array) -> Digest:
    text = f"an array of shape {array.shape}"
    if array.dtype.kind not in "biuf" or array.size == 0:
        return Digest(f"{text} and type {array.dtype}")
    if array.size > ENTRIES_COMPARED:
        array = array.flat[:: 32 * array.size // ENTRIES_COMPARED | 1]
    finite = np.isfinite(array)
    if not finite.all():
        text += f" with {finite.size - np.count_nonzero(finite)} entries that are not finite"
    columns = array.shape[1] if array.ndim == 2 else 1
    return Digest(text, (_column_sums(np.where(finite, array, 0.0).reshape(-1, columns)),))


def _column_sums(matrix: Array) -> Array:
    """For each column, the log of its norm and a sum of its unit vector, weighted by position."""
    peaks = np.maximum(np.abs(matrix).max(axis=0), 1e-300, dtype=float)
    scaled = matrix / peaks
    norms = np.maximum(np.linalg.norm(scaled, axis=0), 1)
    weights = np.arange(1, len(matrix) + 1) * GOLDEN_RATIO % 1  # no two are alike
    return np.concatenate([np.log(peaks) + np.log(norms), weights @ scaled / norms])
