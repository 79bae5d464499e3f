"""Which entries of a tensor are missing: its NaNs, and those that a mask hides."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from parcpd.errors import InputError, shape_text
from parcpd.model import Array
from parcpd.partition import WINDOW_ENTRIES, Box, windows
from parcpd.tensor.dense import Tensor

SUSPICIOUS = 0.8  # a mask that hides more than this is probably inverted
SLICES_NAMED = 8


class Gaps:
    """The missing entries of each block, at one bit per entry, and their counts over all blocks."""

    def __init__(self, tensor: Tensor, mask: Array | None = None) -> None:
        """`mask` is this process's part, nonzero where observed."""
        layout, self.tensor, self.masked = tensor.layout, tensor, mask is not None
        self.bits: list[Array] = []
        counts = [np.zeros(length) for length in layout.block_shape]
        with layout.group.sharing_failure():
            for window, values in self._pieces(tensor.block):
                hidden = np.isnan(values)
                if mask is not None:
                    hidden |= _hidden(self._stored(mask)[window])
                self.bits.append(np.packbits(hidden))
                _count(hidden, window, counts[:: self._step])
        self.per_slice = [layout.all_rows(k, layout.slabs[k].sum(c)) for k, c in enumerate(counts)]
        self.count = int(self.per_slice[0].sum())

    def fractions(self, mode: int) -> Array:
        """The missing fraction of each slice."""
        return self.per_slice[mode] / (self.tensor.size // self.tensor.shape[mode])

    def positions(self) -> Array:
        """Flat indices into the block, in its element order."""
        found, start = [np.empty(0, np.int64)], 0
        for values, hidden in self._each(self.tensor.block):
            found.append(start + np.flatnonzero(hidden))
            start += values.size
        return np.concatenate(found)

    def observed(self) -> Array:
        """A boolean array laid out like the block."""
        seen = np.empty_like(self.tensor.block, bool)
        for values, hidden in self._each(seen):
            np.logical_not(hidden, out=values)
        return seen

    @contextmanager
    def zeroed(self) -> Iterator[Array]:
        """A writable block with zeros in the gaps: the tensor's own, restored after, or a copy."""
        in_place = self.tensor.owns_block
        block = self.tensor.block.view() if in_place else self.tensor.block.copy(order="K")
        block.flags.writeable = True
        saved = [
            v[hidden] if in_place and self.masked else np.nan for v, hidden in self._each(block)
        ]
        try:
            for values, hidden in self._each(block):
                values[hidden] = 0
            yield block
        finally:
            for (values, hidden), old in zip(self._each(block), saved, strict=True):
                values[hidden] = old

    def remarks(self) -> list[str]:
        """What a user should hear before trusting a fit."""
        notes, fraction = [], self.count / self.tensor.size
        if self.masked and fraction > SUSPICIOUS:
            notes.append(
                f"the mask hides {fraction:.1%} of the entries; is it inverted? It must be true, "
                "or 1, where an entry is observed"
            )
        for mode in range(self.tensor.ndim):
            if empty := np.flatnonzero(self.fractions(mode) == 1).tolist():
                names = ", ".join(map(str, empty[:SLICES_NAMED]))
                names += f" and {len(empty) - SLICES_NAMED} more" * (len(empty) > SLICES_NAMED)
                notes.append(
                    f"slice {names} of mode {mode} has no observed entry, and is fitted as 0"
                )
        return notes

    @property
    def _step(self) -> int:
        return 1 if self.tensor.block.flags.c_contiguous else -1

    def _stored(self, array: Array) -> Array:
        return array if self._step == 1 else array.T

    def _pieces(self, block: Array) -> Iterator[tuple[Box, Array]]:
        stored = self._stored(block)
        return ((window, stored[window]) for window in windows(stored.shape, WINDOW_ENTRIES // 4))

    def _each(self, block: Array) -> Iterator[tuple[Array, Array]]:
        for (_, values), bits in zip(self._pieces(block), self.bits, strict=True):
            yield values, np.unpackbits(bits, count=values.size).view(bool).reshape(values.shape)


def find_gaps(tensor: Tensor, mask: Any = None) -> Gaps | None:
    """Collective. `mask` is a whole array or a tensor on the same grid. None if there are none."""
    with tensor.layout.group.sharing_failure():
        part = None if mask is None else _own_part(mask, tensor)
    tensor.layout.group.require_same("mask", mask is None)
    if part is None and not tensor.survey.missing:
        return None
    gaps = Gaps(tensor, part)
    if gaps.count == tensor.size:
        hint = "; a mask must be true, or 1, where an entry is observed" * gaps.masked
        raise InputError(f"every entry of the tensor is missing{hint}")
    return gaps if gaps.count else None


def _own_part(mask: Any, tensor: Tensor) -> Array:
    if mask.shape != tensor.shape:
        shapes = shape_text(mask.shape), shape_text(tensor.shape)
        raise InputError("the mask has shape {}, but the data {}".format(*shapes))
    if not isinstance(mask, Tensor):
        return np.asarray(mask)[tensor.slices]
    if mask.grid != tensor.grid:
        raise InputError(f"the mask must be on the tensor's grid: make it with grid={tensor.grid}")
    return mask.block


def _hidden(mask: Array) -> Array:
    hidden = mask == 0
    if mask.dtype != bool and not (valid := hidden | (mask == 1)).all():
        raise InputError(f"a mask holds 1 where observed and 0 elsewhere, not {mask[~valid][0]}")
    return hidden


def _count(hidden: Array, window: Box, counts: list[Array]) -> None:
    indices = np.unravel_index(np.flatnonzero(hidden), hidden.shape)
    for count, span, index in zip(counts, window, indices, strict=True):
        count[span] += np.bincount(index, minlength=span.stop - span.start)
