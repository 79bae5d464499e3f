"""A model's entries on a block that is on a GPU: to keep, to compare with it, or to impute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from parcpd.base.devices import beside, piece_size
from parcpd.base.partition import stored_windows
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Box
from parcpd.kernels.dense.imputation import TILE_ENTRIES, Model
from parcpd.kernels.dense.reconstruct import small_reconstruction
from parcpd.kernels.gpu import cuda, launches


def gpu_reconstruct_into(block: Array, weights: Array, factors: Sequence[Array]) -> None:
    for window, entries in _windows_of(block, (weights, factors)):
        block[window] = entries


@counts_as("contraction")
def gpu_residual_squares(
    block: Array, model: Model, scale: float, observed: Array | None = None
) -> float:
    """The sum of (scale * (block - model))^2 over the observed entries, in float64."""
    sums = [
        launches.squares(block[w], entries, None if observed is None else observed[w], scale)
        for w, entries in _windows_of(block, model)
    ]
    return float(cuda.cupy().concatenate(sums).get().sum()) if sums else 0.0


class GpuImputer:
    """As `Imputer`. `observed` is a boolean array laid out like the block."""

    def __init__(self, block: Array, observed: Array) -> None:
        self.block, self.observed = block, observed
        self.model: Model | None = None  # None imputes zeros

    @counts_as("contraction")
    def part(self, box: Box) -> Array:
        cupy, known = cuda.cupy(), self.block[box]
        if self.model is None or known.size == 0:
            order = "C" if self.block.flags.c_contiguous else "F"
            entries = cupy.zeros(known.shape, known.dtype, order)
        else:
            entries = _entries(self.block, box, self.model).astype(known.dtype, copy=False)
        cupy.copyto(entries, known, where=self.observed[box])
        return entries

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        return gpu_residual_squares(self.block, (weights, factors), scale, self.observed)


def _windows_of(block: Array, model: Model) -> Iterator[tuple[Box, Array]]:
    model = beside(block, model[0]), [beside(block, factor) for factor in model[1]]
    for window in stored_windows(block, piece_size(block, TILE_ENTRIES)):
        yield window, _entries(block, window, model)


def _entries(block: Array, box: Box, model: Model) -> Array:
    """The model's entries in `box`, in float64 and in the block's element order."""
    weights = beside(block, model[0])
    rows = [beside(block, factor[span]) for factor, span in zip(model[1], box, strict=True)]
    if block.flags.c_contiguous:
        return small_reconstruction(weights, rows)
    return small_reconstruction(weights, rows[::-1]).T
