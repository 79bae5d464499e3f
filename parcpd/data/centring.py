"""Finding the means and scales of a distributed tensor, over its observed entries."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import abridged
from parcpd.base.types import Array
from parcpd.data.observed import Observed
from parcpd.model.axis import mode_name
from parcpd.model.preprocessing import Preprocessing
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory

SLICES_NAMED = 5
ROUNDINGS = 8  # what centring leaves of a constant slice, in units of its last digit
OFFSET_COPIES = 4  # sums, counts, and the model's own


def preprocessed(
    raw: Observed, center: Sequence[int], scale: Sequence[int], known: Preprocessing | None = None
) -> Observed:
    """Collective: centre across each mode of `center`, then scale each of `scale`, a pass for each.

    Where an offset or a scale is `known`, as for new samples, that is used.
    """
    if not (center or scale):
        return raw
    tensor, known, steps = raw.tensor, known or Preprocessing(), Preprocessing()
    offsets = sum(8 * tensor.size // tensor.shape[mode] for mode in center)
    held = INTERPRETER_BYTES + tensor.block.nbytes + OFFSET_COPIES * offsets
    require_memory(raw.layout.group, held, "centring")
    for mode in center:
        offset = known.offsets[mode] if mode in known.offsets else _means(raw.under(steps), mode)
        steps = Preprocessing(steps.offsets | {mode: offset})
    for mode in scale:
        sizes = known.scales[mode] if mode in known.scales else _sizes(raw.under(steps), mode)
        steps = Preprocessing(steps.offsets, steps.scales | {mode: sizes})
    return raw.under(steps).measured()


def _means(observed: Observed, mode: int) -> Array:
    """Of each fiber along `mode`; 0 where it has no observed entry."""
    shape, group = observed.tensor.shape, observed.layout.group
    sums = np.zeros((*shape[:mode], 1, *shape[mode + 1 :]))
    absent = np.zeros_like(sums) if observed.missing else np.zeros(1)
    for _, box, values, gaps in observed.pieces(1 / shape[mode]):
        place = (*box[:mode], slice(None), *box[mode + 1 :])
        sums[place] += values.sum(mode, keepdims=True)
        if len(gaps):
            flags = np.zeros_like(values, np.float32)
            flags.ravel("K")[gaps] = 1
            absent[place] += flags.sum(mode, keepdims=True)
    shares = np.maximum(shape[mode] - group.sum(absent), 1) / shape[mode]
    return group.broadcast(group.sum(sums) / shares)


def _sizes(observed: Observed, mode: int) -> Array:
    """The RMS of each slice of `mode`; 1 where it has no observed entry."""
    tensor, steps, counts = observed.tensor, observed.preprocessing, observed.per_slice[mode]
    unit = 1.0 if steps.scales else observed.norm or 1.0  # keeps the squares in range
    modes, squares = list(range(tensor.ndim)), np.zeros(tensor.shape[mode])
    for _, box, values, _ in observed.pieces(1 / unit):
        squares[box[mode]] += np.einsum(values, modes, values, modes, [mode])
    sizes = unit * np.sqrt(observed.layout.group.sum(squares) / np.maximum(counts, 1))
    sizes = observed.layout.group.broadcast(sizes)

    others = tuple(k for k in modes if k != mode)
    removed = sum((np.abs(offset).mean(others) for offset in steps.offsets.values()), np.zeros(1))
    removed = removed / math.prod(float(earlier.mean()) for earlier in steps.scales.values())
    is_flat = (counts > 0) & (sizes <= ROUNDINGS * np.finfo(tensor.dtype).eps * removed)
    if flat := np.flatnonzero(is_flat).tolist():
        names = abridged([tensor.axes[mode].index_name(i) for i in flat], SLICES_NAMED)
        raise InputError(
            f"{mode_name(tensor.axes, mode)} cannot be scaled: slice {names} has zero variance; "
            "leave it out, or do not scale this mode"
        )
    return np.expand_dims(np.where(counts > 0, sizes, 1), others)
