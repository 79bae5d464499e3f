"""The forms in which a mask may be given."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from parcpd.base.devices import to_host
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.tensor import Tensor
from parcpd.io.loading import load_like, mask_selection
from parcpd.io.objects import labelled, matched_values
from parcpd.io.selection import cropped_axes, take
from parcpd.model.alignment import require_aligned

GIVEN = "given"  # stands in a model file for a mask that came from no file


def as_mask(mask: Any, tensor: Tensor) -> Tensor | Array | None:
    """Collective: a tensor or a whole array, cropped as `tensor` was when it was loaded."""
    if mask is None or isinstance(mask, Tensor):
        return mask
    if isinstance(mask, str | os.PathLike):
        return load_like(mask, tensor)
    with tensor.layout.group.sharing_failure():
        array, axes = given = labelled(to_host(mask))
        if array.dtype.kind not in "biuf":
            raise InputError(f"the mask must hold booleans or numbers, not {array.dtype}")
        if axes and (array.shape not in tensor.crops or array.shape == tensor.shape):
            array = matched_values(given, tensor.axes, "the mask", "the data")
            if array.ndim > len(axes):  # it names some modes, and holds for all of the others
                lengths = zip(array.shape, tensor.shape, strict=True)
                array = np.broadcast_to(
                    np.ma.filled(array, 0), [m if n == 1 else n for n, m in lengths]
                )
            return take(np.ma.filled(array, 0), mask_selection(tensor, array.shape))
        selection = mask_selection(tensor, array.shape)
        require_aligned("the mask", cropped_axes(axes, selection) or tensor.axes, tensor.axes)
        return take(np.ma.filled(array, 0), selection)


def mask_name(mask: Any) -> str:
    return os.fspath(mask) if isinstance(mask, str | os.PathLike) else GIVEN
