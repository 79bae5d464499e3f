"""The forms in which a mask may be given."""

from __future__ import annotations

import os
import zlib
from typing import Any

import numpy as np

from parcpd.errors import InputError
from parcpd.model import Array
from parcpd.tensor.create import as_array
from parcpd.tensor.dense import Tensor

SAMPLE = 1 << 16  # entries compared between processes, which may each have drawn their own mask
GIVEN = "given"  # stands in a model file for a mask that came from no file


def as_mask(mask: Any, tensor: Tensor) -> Tensor | Array | None:
    """Collective: a tensor or a whole array, cropped as `tensor` was when it was loaded."""
    if mask is None or isinstance(mask, Tensor):
        return mask
    from parcpd.io.selection import take
    from parcpd.io.tensors import load_like, mask_selection

    if isinstance(mask, str | os.PathLike):
        return load_like(mask, tensor)
    with tensor.layout.group.sharing_failure():
        array = as_array(mask)
        if array.dtype.kind not in "biuf":
            raise InputError(f"the mask must hold booleans or numbers, not {array.dtype}")
        array = take(np.ma.filled(array, 0), mask_selection(tensor, array.shape))
    if tensor.layout.group.size > 1:
        sample = array.flat[:: array.size // SAMPLE | 1] != 0
        tensor.layout.group.require_same("mask", zlib.crc32(sample.tobytes()))
    return array


def mask_name(mask: Any) -> str:
    return os.fspath(mask) if isinstance(mask, str | os.PathLike) else GIVEN
