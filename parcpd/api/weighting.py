"""The forms in which entry weights may be given."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from parcpd.api.masks import as_mask
from parcpd.base.devices import require_cpu
from parcpd.base.errors import InputError
from parcpd.base.partition import shifted, stored_windows
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.data.entry_weights import EntryWeights
from parcpd.data.missing import PIECE_ENTRIES, find_missing
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.data.sparse.sparse_tensor import SparseTensor, refuse_sparse
from parcpd.data.streamed.file_block import refuse_streamed
from parcpd.data.streamed.streamed_entries import Streamed
from parcpd.data.streamed.streamed_tensor import StreamedTensor
from parcpd.data.tensor import Tensor
from parcpd.io.loading import load_like, small_npy
from parcpd.io.objects import labelled, matched_values
from parcpd.io.selection import everything, take
from parcpd.kernels.entry_losses import GAUSSIAN, EntryLoss
from parcpd.model.alignment import require_aligned


def observed_of(tensor: Tensor, mask: Any, loss: EntryLoss, entry_weights: Any) -> Observed:
    """Collective: the entries that count. One whose weight is 0 is missing."""
    if loss != GAUSSIAN or entry_weights is not None:
        require_cpu(tensor.device, "entry weights or other losses")
    if isinstance(tensor, SparseTensor):
        if mask is not None or entry_weights is not None:
            refuse_sparse("masks" if mask is not None else "entry weights")
        return Listed(tensor).judged_by(loss, None)
    if isinstance(tensor, StreamedTensor):
        if loss != GAUSSIAN or entry_weights is not None:
            refuse_streamed("entry weights and other losses")
        return Streamed(tensor, as_mask(mask, tensor))
    if entry_weights is None:
        return Observed(tensor, as_mask(mask, tensor)).judged_by(loss, None)
    weights, mask = _as_weights(entry_weights, tensor), as_mask(mask, tensor)
    if _has_zeros(weights, tensor):
        missing = None if mask is None else find_missing(tensor, mask)
        kept = np.empty_like(tensor.block, bool)
        for window in stored_windows(kept, PIECE_ENTRIES):
            kept[window] = weights.part(window) > 0
        mask = Tensor(
            tensor.layout, (kept & missing.observed() if missing else kept).view(np.uint8)
        )
    return Observed(tensor, mask).judged_by(loss, weights)


def _as_weights(given: Any, tensor: Tensor) -> EntryWeights:
    group = tensor.layout.group
    if isinstance(given, str | os.PathLike):
        small = group.from_root(lambda: small_npy(given, tensor.size))
        given = load_like(given, tensor, tensor.dtype, "entry_weights") if small is None else small
    if isinstance(given, Tensor) and given.shape == tensor.shape:
        if given.grid != tensor.grid:
            raise InputError(
                f"entry_weights must be on the tensor's grid: make it with grid={tensor.grid}"
            )
        require_cpu(given.device, "entry weights")
        require_aligned("entry_weights", given.axes, tensor.axes)
        return EntryWeights(tensor.layout, block=given.block)
    with group.sharing_failure():
        return EntryWeights(tensor.layout, (_broadcastable(given, tensor),))


def _broadcastable(given: Any, tensor: Tensor) -> Array:
    """With the tensor's number of modes, and cropped as it was when it was loaded."""
    array, axes = part = labelled(given)
    if array.dtype.kind not in "biuf":
        raise InputError(f"entry_weights must hold real numbers, not {array.dtype}")
    if axes and (array.shape not in tensor.crops or array.shape == tensor.shape):
        array = matched_values(part, tensor.axes, "entry_weights", "the data")
    array = np.ma.filled(array, 0)
    array = array.reshape((1,) * (tensor.ndim - array.ndim) + array.shape)
    for shape, kept in ({tensor.shape: everything(tensor.shape)} | tensor.crops).items():
        lengths = list(zip(array.shape, shape, strict=False))
        if array.ndim == tensor.ndim and all(n in (1, m) for n, m in lengths):
            pairs = zip(kept, lengths, strict=True)
            array = take(array, tuple(rows if n == m else range(1) for rows, (n, m) in pairs))
            # A view that only repeats its entries is kept as the few that it has.
            return array[*(slice(None) if stride else slice(1) for stride in array.strides)]
    raise InputError(
        f"entry_weights has shape {shape_text(np.shape(part.values))}, which does not broadcast "
        f"against {shape_text(tensor.shape)}; a weight for each slice of mode 0 has shape "
        f"{shape_text((tensor.shape[0], *[1] * (tensor.ndim - 1)))}"
    )


def _has_zeros(weights: EntryWeights, tensor: Tensor) -> bool:
    """Collective. It refuses a weight that is negative or not finite."""
    faults, least, most = [], np.inf, 0.0
    for window in stored_windows(tensor.block, PIECE_ENTRIES):
        part = weights.part(window)
        low, high = float(part.min()), float(part.max())
        if not 0 <= low <= high < np.inf:
            place = np.argwhere(~((part >= 0) & (part < np.inf)))[0]
            index = place + [span.start for span in shifted(window, tensor.slices)]
            faults.append((tuple(index.tolist()), float(part[*place])))
        least, most = min(least, low), max(most, high)
    found = tensor.layout.group.all_gather((min(faults, default=None), least, most))
    if faults := [fault for fault, _, _ in found if fault]:
        index, value = min(faults)
        raise InputError(
            f"entry_weights must be finite and at least 0, but that at index {index} is {value:g}; "
            "a weight of 0 leaves an entry out"
        )
    if not 1e-100 < (most := max(high for _, _, high in found)) < 1e100:
        raise InputError(f"the largest of entry_weights, {most:g}, is outside 1e-100 to 1e100")
    return min(low for _, low, _ in found) == 0
