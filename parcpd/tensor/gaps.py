"""Which entries of a tensor are missing: its NaNs, and those that a mask hides."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from parcpd.alignment import require_aligned
from parcpd.errors import InputError, shape_text
from parcpd.model import Array
from parcpd.partition import WINDOW_ENTRIES, Box, box_shape, stored_windows
from parcpd.tensor.dense import Tensor

SUSPICIOUS = 0.8  # a mask that hides more than this is probably inverted
SLICES_NAMED = 8
PIECE_ENTRIES = 1 << 18
CLUSTERED, CHANCE_PAIRS = 0.02, 20  # a fraction of the gaps, and a count


class Gaps:
    """The missing entries of each block, at one bit per entry, and their counts over all blocks."""

    def __init__(self, tensor: Tensor, mask: Array | None = None) -> None:
        """`mask` is this process's part, nonzero where observed."""
        layout, self.tensor, self.masked = tensor.layout, tensor, mask is not None
        counts = [np.zeros(length) for length in layout.block_shape]
        packed, left_over = [], np.empty(0, bool)
        with layout.group.sharing_failure():
            for window in stored_windows(tensor.block, PIECE_ENTRIES):
                hidden = np.isnan(tensor.block[window])
                if mask is not None:
                    hidden |= _hidden(mask[window])
                _count(hidden, window, counts)
                flat = np.concatenate([left_over, hidden.ravel("K")])
                packed.append(np.packbits(flat[: (whole := len(flat) // 8 * 8)]))
                left_over = flat[whole:]
        self.bits = np.concatenate([*packed, np.packbits(left_over)])
        self.per_slice = [layout.all_rows(k, layout.slabs[k].sum(c)) for k, c in enumerate(counts)]
        self.count = int(self.per_slice[0].sum())
        self.fraction = self.count / tensor.size

    def fractions(self, mode: int) -> Array:
        """The missing fraction of each slice."""
        return self.per_slice[mode] / (self.tensor.size // self.tensor.shape[mode])

    def positions(self) -> Array:
        """Flat indices into the block, in its element order."""
        found = (
            start + np.flatnonzero(self._at(start, count)) for _, start, count in self._spans()
        )
        return np.concatenate([np.empty(0, np.int64), *found])

    def observed(self) -> Array:
        """A boolean array laid out like the block."""
        block = self.tensor.block
        seen = np.unpackbits(~self.bits, count=block.size).view(bool)
        return seen.reshape(block.shape, order="C" if block.flags.c_contiguous else "F")

    def pieces(self, block: Array) -> Iterator[tuple[Box, Array, Array]]:
        """Windows of an array laid out like the block: each, its flat view, and its gaps there."""
        flat = block.ravel("K")
        for window, start, count in self._spans():
            yield window, flat[start : start + count], np.flatnonzero(self._at(start, count))

    @contextmanager
    def zeroed(self) -> Iterator[Array]:
        """A writable block with zeros in the gaps: the tensor's own, restored after, or a copy."""
        in_place = self.tensor.owns_block
        block = self.tensor.block.view() if in_place else self.tensor.block.copy(order="K")
        block.flags.writeable, saved = True, []
        try:
            for _, values, gaps in self.pieces(block):
                saved += [values[gaps] if self.masked else np.nan] if in_place else []
                values[gaps] = 0
            yield block
        finally:
            for old, (_, values, gaps) in zip(saved, self.pieces(block), strict=False):
                values[gaps] = old

    @cached_property
    def scattered(self) -> bool:
        """Collective: whether, along every mode, gaps follow gaps about as often as by chance."""
        block = self.tensor.block
        sums = np.zeros((block.ndim, 2))
        for mode in np.flatnonzero(np.array(block.shape) > 1):
            stride = block.strides[mode] // block.itemsize
            for start in range(0, block.size - stride, WINDOW_ENTRIES):
                count = min(WINDOW_ENTRIES, block.size - stride - start)
                here, following = self._at(start, count), self._at(start + stride, count)
                sums[mode] += np.count_nonzero(here), np.count_nonzero(here & following)
        gaps, pairs = self.tensor.layout.group.sum(sums).T
        return bool((pairs <= (self.fraction + CLUSTERED) * gaps + CHANCE_PAIRS).all())

    def remarks(self) -> list[str]:
        """What a user should hear before trusting a fit."""
        notes = []
        if self.masked and self.fraction > SUSPICIOUS:
            notes.append(
                f"the mask hides {self.fraction:.1%} of the entries; is it inverted? It must be "
                "true, or 1, where an entry is observed"
            )
        for mode in range(self.tensor.ndim):
            if empty := np.flatnonzero(self.fractions(mode) == 1).tolist():
                names = ", ".join(map(str, empty[:SLICES_NAMED]))
                names += f" and {len(empty) - SLICES_NAMED} more" * (len(empty) > SLICES_NAMED)
                notes.append(
                    f"slice {names} of mode {mode} has no observed entry, and is fitted as 0"
                )
        return notes

    def _spans(self) -> Iterator[tuple[Box, int, int]]:
        """Each window, with its first flat index and its number of entries."""
        start = 0
        for window in stored_windows(self.tensor.block, PIECE_ENTRIES):
            yield window, start, (count := math.prod(box_shape(window)))
            start += count

    def _at(self, start: int, count: int) -> Array:
        """Whether each of a range of flat indices is a gap."""
        bits = np.unpackbits(self.bits[start // 8 :], count=start % 8 + count)
        return bits[start % 8 :].view(bool)


def find_gaps(tensor: Tensor, mask: Any = None) -> Gaps | None:
    """Collective. `mask` is a whole array or a tensor on the same grid. None if there are none."""
    with tensor.layout.group.sharing_failure():
        part = None if mask is None else own_part(mask, tensor)
    tensor.layout.group.require_same("mask", mask is None)
    if part is None and not tensor.survey.missing:
        return None
    gaps = Gaps(tensor, part)
    if gaps.count == tensor.size:
        hint = "; a mask must be true, or 1, where an entry is observed" * gaps.masked
        raise InputError(f"every entry of the tensor is missing{hint}")
    return gaps if gaps.count else None


def own_part(mask: Any, tensor: Tensor) -> Array:
    if mask.shape != tensor.shape:
        shapes = shape_text(mask.shape), shape_text(tensor.shape)
        raise InputError("the mask has shape {}, but the data {}".format(*shapes))
    if not isinstance(mask, Tensor):
        return np.asarray(mask)[tensor.slices]
    if mask.grid != tensor.grid:
        raise InputError(f"the mask must be on the tensor's grid: make it with grid={tensor.grid}")
    require_aligned("the mask", mask.axes, tensor.axes)
    return mask.block


def _hidden(mask: Array) -> Array:
    hidden = mask == 0
    if mask.dtype != bool and not (valid := hidden | (mask == 1)).all():
        raise InputError(f"a mask holds 1 where observed and 0 elsewhere, not {mask[~valid][0]}")
    return hidden


def _count(hidden: Array, window: Box, counts: list[Array]) -> None:
    step = 1 if hidden.flags.c_contiguous else -1
    flat = np.flatnonzero(hidden.ravel("K"))
    for count, span in zip(counts[::-step], window[::-step], strict=True):
        length = span.stop - span.start
        slower = flat // length  # several times faster than divmod or unravel_index
        count[span] += np.bincount(flat - slower * length, minlength=length)
        flat = slower
