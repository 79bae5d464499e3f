"""A tensor's observed entries: those that are neither NaN nor hidden by a mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.devices import piece_size, require_cpu, to_host
from parcpd.base.errors import InputError
from parcpd.base.partition import rows_in, shifted, stored_windows
from parcpd.base.types import Array, Box
from parcpd.data import blocks
from parcpd.data.blocks import Block, DenseBlock, TiledBlock
from parcpd.data.entry_weights import EntryWeights
from parcpd.data.gpu_blocks import GpuBlock, TiledGpuBlock
from parcpd.data.missing import PIECE_ENTRIES, MissingEntries, find_missing
from parcpd.data.preprocessed_block import PreprocessingReader
from parcpd.data.subset import taken
from parcpd.data.summary import Summary, merged, summary_of
from parcpd.data.tensor import Tensor
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.dense.imputation import Imputer
from parcpd.kernels.dense.reconstruct import Matricised
from parcpd.kernels.entry_losses import GAUSSIAN, EntryLoss
from parcpd.kernels.gpu.gpu_model import GpuImputer
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns
from parcpd.model.preprocessing import Preprocessing
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE


class Piece(NamedTuple):
    window: Box  # within the block
    box: Box  # within the tensor
    values: Array  # contiguous, like the block
    gaps: Array  # the missing entries, as indices into values.ravel("K")


class Observed:
    """What fits and diagnostics know of the data. Making it is collective, and refuses infinity."""

    def __init__(self, tensor: Tensor, mask: Tensor | Array | None = None) -> None:
        self.tensor, self.layout = tensor, tensor.layout
        tensor.use_device()
        self.order: Any = "C" if tensor.block.flags.c_contiguous else "F"
        self.preprocessing = Preprocessing()
        self.loss = GAUSSIAN
        self.weights: EntryWeights | None = None
        self._copy: Array | None = None  # of a small block, preprocessed
        self.missing = missing = self._find_missing(mask)
        self.count = tensor.size - (missing.count if missing else 0)
        summary = self._summary_of_entries() if missing and missing.masked else tensor.summary
        if summary.first_infinite is not None:
            raise InputError(f"the tensor has an infinite entry at index {summary.first_infinite}")
        self.norm = summary.norm

    def _find_missing(self, mask: Tensor | Array | None) -> MissingEntries | None:
        return find_missing(self.tensor, mask)

    def under(self, preprocessing: Preprocessing) -> Observed:
        """The same entries, centred and scaled as they are read. The norm awaits `measured`."""
        if preprocessing:
            require_cpu(self.tensor.device, "centring and scaling")
        other = copy(self)
        other.preprocessing, other._copy = preprocessing, None
        return other

    def judged_by(self, loss: EntryLoss, weights: EntryWeights | None) -> Observed:
        """The same entries, with the loss and the weights by which models are compared to them."""
        other = copy(self)
        other.loss, other.weights = loss, weights
        return other

    @property
    def is_plain(self) -> bool:
        """Whether that is least squares with no weights."""
        return self.loss == GAUSSIAN and self.weights is None

    def measured(self) -> Observed:
        """Collective: itself, with the norm of its preprocessed entries."""
        if self.preprocessing:
            self.norm = self._summary_of_entries().norm
        return self

    def take(self, mode: int, indices: Sequence[int]) -> Observed:
        """Collective: a copy of those slices, whose indices rise. They keep this preprocessing."""
        layout, block = taken(self.layout, self.tensor.block, mode, indices)
        if self.missing and self.missing.masked:
            block[~taken(self.layout, self.missing.observed(), mode, indices)[1]] = np.nan
        axes = [
            axis.take(indices) if k == mode else axis for k, axis in enumerate(self.tensor.axes)
        ]
        weights = self.weights and self.weights.take(mode, indices, layout)
        part = Observed(Tensor(layout, block, axes)).judged_by(self.loss, weights)
        return part.under(self.preprocessing.take(mode, indices)).measured()

    @property
    def per_slice(self) -> list[Array]:
        """For each mode, the number of observed entries in each slice."""
        return [
            self.tensor.size // length
            - (self.missing.per_slice[k] if self.missing else np.zeros(length))
            for k, length in enumerate(self.tensor.shape)
        ]

    def warnings(self) -> list[str]:
        return self.missing.warnings() if self.missing else []

    def require_signal(self) -> None:
        if self.norm == 0:
            state = "zero after centring" if self.preprocessing.offsets else "zero"
            raise InputError(
                f"every observed entry of the tensor is {state}, so there is nothing to fit"
            )
        if not 1e-300 < self.norm < 1e300:
            raise InputError(f"the tensor's norm, {self.norm:.3g}, is outside 1e-300 to 1e300")

    def block(self, dtype: DTypeLike | None = None) -> Block:
        """A new reader of this process's entries, with zeros for the missing ones."""
        array, missing = self.tensor.block, self.missing
        if self.tensor.device == "gpu":
            array = array if dtype is None else array.astype(dtype)
            return (
                TiledGpuBlock(array, GpuImputer(array, missing.marks))
                if missing
                else GpuBlock(array)
            )
        if dtype is not None:
            array = self._copied(dtype)
        elif self.preprocessing and array.nbytes > blocks.WHOLE_COPY_BYTES:
            observed = missing.observed() if missing else None
            reader = PreprocessingReader(array, self.layout.box, self.preprocessing, observed)
            return TiledBlock(array, reader)
        elif self.preprocessing:
            array = self._copy = self._copied(array.dtype) if self._copy is None else self._copy
        return TiledBlock(array, Imputer(array, missing.marks)) if missing else DenseBlock(array)

    def contraction(self) -> Any:
        """MTTKRPs of the entries in float64, with zeros for the missing ones."""
        return self.block().contraction(1, np.float64)

    def _copied(self, dtype: DTypeLike) -> Array:
        block = self.tensor.block
        array = aligned_empty(block.shape, dtype, fortran=not block.flags.c_contiguous)
        if self.preprocessing:
            self.preprocessing.apply(block, self.layout.box, array)
        else:
            with np.errstate(over="ignore"):  # in entries that a mask hides
                array[...] = block
        return array

    def replicated(self) -> Observed:
        """Collective: a whole copy for each process alone, in C order whatever the grid was."""
        tensor = self.tensor
        whole = np.zeros(tensor.shape, tensor.dtype)
        seen = self.missing.observed() if self.missing else True
        whole[tensor.slices] = np.where(seen, tensor.block, np.nan)
        own = Tensor(Grid(ALONE, tensor.shape), self.layout.group.sum(whole), tensor.axes)
        weights = self.weights and self.weights.replicated()
        return Observed(own).judged_by(self.loss, weights).under(self.preprocessing).measured()

    def pieces(self, scale: float) -> Iterator[Piece]:
        """The data times `scale`, in float64 on the host, with 0 for the missing entries."""
        block, start = self.block(), 0
        for window in stored_windows(self.tensor.block, PIECE_ENTRIES):
            values = np.multiply(to_host(block.part(window)), scale, dtype=np.float64)
            flags = to_host(self.missing.flags(start, values.size)) if self.missing else ()
            yield Piece(window, shifted(window, self.layout.box), values, np.flatnonzero(flags))
            start += values.size

    def residuals(self, model: CPModel) -> Iterator[Piece]:
        """Data less model, over the data's norm. It is 0 where an entry is missing."""
        weights, factors = unit_columns(model)
        for piece in self.pieces(1 / self.norm):
            fitted = Matricised(piece.values, weights / self.norm, rows_in(factors, piece.box))
            fitted.view(piece.values)[...] -= fitted.left @ fitted.right
            piece.values.ravel("K")[piece.gaps] = 0
            yield piece

    def _summary_of_entries(self) -> Summary:
        """From the entries themselves, as a mask may hide some far larger than the others."""
        block, array = self.block(), self.tensor.block
        windows = stored_windows(array, piece_size(array, PIECE_ENTRIES))
        own = merged([summary_of(block.part(w), shifted(w, self.layout.box)) for w in windows])
        return merged(self.layout.group.all_gather(own))


def require_complete(tensor: Tensor, what: str) -> None:
    if count := tensor.summary.missing:
        raise InputError(f"{what} need every entry, but {count} are missing (NaN)")
