"""Which entries of a tensor are missing: its NaNs, and those that a mask hides."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from parcpd.base.devices import beside, namespace, piece_size
from parcpd.base.errors import InputError
from parcpd.base.partition import WINDOW_ENTRIES, largest_block, stored_windows
from parcpd.base.text import abridged, shape_text
from parcpd.base.types import Array, Box
from parcpd.data.tensor import Tensor
from parcpd.kernels.dense.mask_tree import MaskTree
from parcpd.kernels.dense.tree import DimensionTree
from parcpd.kernels.gpu.gpu_tree import GpuTree
from parcpd.model.alignment import require_aligned
from parcpd.model.axis import mode_name
from parcpd.parallel.gpus import require_gpu_memory

SUSPICIOUS = 0.8  # a mask that hides more than this is probably inverted
SLICES_NAMED = 8
PIECE_ENTRIES = 1 << 18
# Missing entries are clustered if more of them than by chance have a missing neighbour: by this
# fraction of them, and this count.
CLUSTERED, CHANCE_PAIRS = 0.02, 20
SPARE_BITS = 64  # after the last entry's, since compiled loops read the bits a word at a time


class MissingEntries:
    """The missing entries of this process's block, and their counts over all blocks.

    `marks` has a bit for each entry, in the block's element order, that is set where it is missing.
    """

    def __init__(self, tensor: Tensor, mask: Array | None = None) -> None:
        """Collective. `mask` is this process's part, nonzero where observed."""
        layout, self.tensor, self.masked = tensor.layout, tensor, mask is not None
        self._observed: Callable[[], Array | None] = lambda: None
        with layout.group.sharing_failure():
            self.marks, counts = self._scan(mask)
        self.per_slice = [layout.all_rows(k, layout.slabs[k].sum(c)) for k, c in enumerate(counts)]
        self.count = int(self.per_slice[0].sum())
        self.fraction = self.count / tensor.size
        self.observed_share = 1 - self.fraction

    def _scan(self, mask: Array | None) -> tuple[Array, list[Array]]:
        """The marks, and the count in each slice of the block."""
        block = self.tensor.block
        counts = [np.zeros(length) for length in block.shape]
        step = 1 if block.flags.c_contiguous else -1
        packed, left_over = [], np.empty(0, bool)
        for window, absent in self._absent(mask):
            count_by_slice(absent if step == 1 else absent.T, window[::step], counts[::step])
            flat = np.concatenate([left_over, absent.ravel("K")])
            in_whole_bytes = len(flat) // 8 * 8
            packed.append(np.packbits(flat[:in_whole_bytes], bitorder="little"))
            left_over = flat[in_whole_bytes:]
        return np.concatenate([*packed, marks_of(left_over)]), counts

    def _absent(self, mask: Array | None) -> Iterator[tuple[Box, Array]]:
        block = self.tensor.block
        for window in stored_windows(block, piece_size(block, PIECE_ENTRIES)):
            absent = np.isnan(block[window])
            if mask is not None:
                absent |= beside(block, hidden_by(mask[window]))
            yield window, absent

    def fractions(self, mode: int) -> Array:
        """The missing fraction of each slice."""
        return self.per_slice[mode] / (self.tensor.size // self.tensor.shape[mode])

    def is_empty(self, mode: int) -> Array:
        return self.fractions(mode) == 1

    def empty_slices(self, mode: int) -> list[int]:
        return np.flatnonzero(self.is_empty(mode)).tolist()

    def flags(self, start: int, count: int) -> Array:
        """Whether each of a range of the block's entries, in its element order, is missing."""
        bits = np.unpackbits(self.marks[start // 8 :], count=start % 8 + count, bitorder="little")
        return bits[start % 8 :].view(bool)

    def observed(self) -> Array:
        """A boolean array laid out like the block. Its users share it, for as long as any lasts."""
        if (shared := self._observed()) is not None:
            return shared
        block = self.tensor.block
        flags = self.flags(0, block.size)
        order: Any = "C" if block.flags.c_contiguous else "F"
        observed = np.logical_not(flags, out=flags).reshape(block.shape, order=order)
        self._observed = weakref.ref(observed)
        return observed

    @cached_property
    def scattered(self) -> bool:
        """Collective: whether, along every mode, gaps follow gaps about as often as by chance."""
        gaps, pairs = self.tensor.layout.group.sum(self._neighbour_counts()).T
        return bool((pairs <= (self.fraction + CLUSTERED) * gaps + CHANCE_PAIRS).all())

    def mask_tree(self, kind: type[DimensionTree]) -> MaskTree:
        return MaskTree.of(self.observed(), kind)

    def _neighbour_counts(self) -> Array:
        """For each mode, the gaps that have an entry after them, and those that have a gap."""
        block = self.tensor.block
        sums = np.zeros((block.ndim, 2))
        for mode in np.flatnonzero(np.array(block.shape) > 1):
            stride = block.strides[mode] // block.itemsize
            sums[mode] = self._gaps_and_pairs(block.size - stride, stride)
        return sums

    def _gaps_and_pairs(self, count: int, stride: int) -> tuple[int, int]:
        return _gaps_and_pairs(self.marks, count, stride)

    def warnings(self) -> list[str]:
        """What a user should hear before trusting a fit."""
        notes = []
        if self.masked and self.fraction > SUSPICIOUS:
            notes.append(
                f"the mask hides {self.fraction:.1%} of the entries; is it inverted? It must be "
                "true, or 1, where an entry is observed"
            )
        for mode in range(self.tensor.ndim):
            if empty := self.empty_slices(mode):
                axes = self.tensor.axes
                names = abridged([axes[mode].index_name(i) for i in empty], SLICES_NAMED)
                notes.append(
                    f"slice {names} of {mode_name(axes, mode)} has no observed entry, so its "
                    "loadings are unknown; the factor holds 0 for them"
                )
        return notes


class GpuMissingEntries(MissingEntries):
    """Its `marks` are a boolean array on the GPU, like the block and true where it is observed."""

    def __init__(self, tensor: Tensor, mask: Array | None = None) -> None:
        entries = math.prod(largest_block(tensor.shape, tensor.grid))
        require_gpu_memory(tensor.layout.group, entries, "marking the missing entries")
        super().__init__(tensor, mask)

    def _scan(self, mask: Array | None) -> tuple[Array, list[Array]]:
        block = self.tensor.block
        observed = namespace(block).empty_like(block, bool)
        for window, absent in self._absent(mask):
            observed[window] = ~absent
        # The MTTKRP with columns of ones sums each slice.
        tree, ones = GpuTree(observed, dtype=np.float64), [np.ones((n, 1)) for n in block.shape]
        sums = enumerate(tree.mttkrp(mode, ones)[:, 0] for mode in range(block.ndim))
        return observed, [block.size // max(1, block.shape[k]) - seen for k, seen in sums]

    def flags(self, start: int, count: int) -> Array:
        return ~self.marks.ravel("K")[start : start + count]

    def observed(self) -> Array:
        return self.marks

    def _gaps_and_pairs(self, count: int, stride: int) -> tuple[int, int]:
        gaps, pairs, most = 0, 0, piece_size(self.marks, WINDOW_ENTRIES)
        for start in range(0, count, most):
            here, following = (self.flags(start + s, min(most, count - start)) for s in (0, stride))
            gaps += int(np.count_nonzero(here))
            pairs += int(np.count_nonzero(here & following))
        return gaps, pairs


def marks_of(absent: Array) -> Array:
    return np.pad(np.packbits(absent, bitorder="little"), (0, SPARE_BITS // 8))


def find_missing(tensor: Tensor, mask: Tensor | Array | None = None) -> MissingEntries | None:
    """Collective. `mask` is a whole array or a tensor on the same grid. None if there are none."""
    if mask is None and not tensor.summary.missing:
        return None
    kind = GpuMissingEntries if tensor.device == "gpu" else MissingEntries
    return require_observed(kind(tensor, None if mask is None else own_part(mask, tensor)))


def require_observed(missing: MissingEntries) -> MissingEntries | None:
    if missing.count == missing.tensor.size:
        hint = "; a mask must be true, or 1, where an entry is observed" if missing.masked else ""
        raise InputError(f"every entry of the tensor is missing{hint}")
    return missing if missing.count else None


def own_part(mask: Tensor | Array, tensor: Tensor) -> Array:
    if mask.shape != tensor.shape:
        shapes = shape_text(mask.shape), shape_text(tensor.shape)
        raise InputError("the mask has shape {}, but the data {}".format(*shapes))
    if not isinstance(mask, Tensor):
        return mask[tensor.slices]
    if mask.grid != tensor.grid:
        raise InputError(f"the mask must be on the tensor's grid: make it with grid={tensor.grid}")
    require_aligned("the mask", mask.axes, tensor.axes)
    return mask.block


def _gaps_and_pairs(bits: Array, count: int, stride: int) -> tuple[int, int]:
    """Of the first `count` bits, those that are set, and those whose bit `stride` on is set too."""
    gaps, pairs = 0, 0
    for start in range(0, count, 8 * PIECE_ENTRIES):
        length = min(8 * PIECE_ENTRIES, count - start)
        here, following = (_words(bits, start + offset, length) for offset in (0, stride))
        gaps += int(np.bitwise_count(here).sum())
        pairs += int(np.bitwise_count(here & following).sum())
    return gaps, pairs


def _words(bits: Array, start: int, count: int) -> Array:
    """That range of the bits in 64-bit words, with zeros after it."""
    padded, own = np.zeros(count // 64 * 8 + 16, np.uint8), bits[start // 8 :][: count // 8 + 2]
    padded[: len(own)] = own
    words, shift = padded.view("<u8"), start % 8
    words = words[:-1] >> shift | words[1:] << 64 - shift  # NumPy shifts all bits out by 64
    words[-1] &= np.uint64((1 << count % 64) - 1)
    return words


def hidden_by(mask: Array) -> Array:
    if mask.dtype == bool:
        return ~mask
    hidden = mask == 0
    if not (valid := hidden | (mask == 1)).all():
        raise InputError(f"a mask holds 1 where observed and 0 elsewhere, not {mask[~valid][0]}")
    return hidden


def count_by_slice(absent: Array, window: Box, counts: list[Array]) -> None:
    """Add a window's missing entries to the count of each slice, the slowest mode first."""
    sums: Array = absent.view(np.uint8).ravel()
    for count, span in zip(counts, window, strict=True):
        rows = sums.reshape(span.stop - span.start, -1)
        count[span] += rows.sum(axis=1, dtype=np.uint32) if len(rows) > 1 else _total(rows)
        sums = rows.sum(axis=0, dtype=np.uint32) if len(rows) > 1 else rows


def _total(sums: Array) -> int:
    return int(np.count_nonzero(sums.view(bool)) if sums.dtype == np.uint8 else sums.sum())
