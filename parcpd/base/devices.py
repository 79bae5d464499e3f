"""Arrays that may be NumPy's, in the host's memory, or CuPy's, on a GPU.

Nothing here imports CuPy: if an array is on a GPU, CuPy is already loaded.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array

DEVICES = ("cpu", "gpu")
# Pieces that suit a CPU's caches would take a GPU less time than it takes to launch them.
GPU_PIECE_SCALE = 32


def on_gpu(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def require_cpu(device: str, what: str) -> None:
    if device == "gpu":
        raise InputError(f"a tensor on a GPU does not support {what}; use the CPU")


def namespace(array: Any) -> Any:
    """The module that makes arrays where this one is."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Any) -> Array:
    return array.get(order="A") if on_gpu(array) else array


def beside(reference: Array, array: Array) -> Array:
    """`array` where `reference` is."""
    if type(reference) is type(array):
        return array
    return sys.modules["cupy"].asarray(array) if on_gpu(reference) else to_host(array)


def host_product(a: Array, b: Array) -> Array:
    """a @ b on the host. It is computed on the GPU if either matrix is there."""
    if type(a) is type(b) is np.ndarray:
        return a.dot(b)
    reference = a if on_gpu(a) else b
    return to_host(beside(reference, a).dot(beside(reference, b)))


def scaled_copy(array: Array, scale: float) -> Array:
    """scale * array, in float64 and C order."""
    return np.multiply(array, scale, out=namespace(array).empty(array.shape), dtype=np.float64)


def piece_size(block: Array, on_cpu: int) -> int:
    """How much of `block` to work on at once."""
    return on_cpu * GPU_PIECE_SCALE if on_gpu(block) else on_cpu * getattr(block, "piece_scale", 1)
