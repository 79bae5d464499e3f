"""Tensors with a planted model, identical on any number of processes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.errors import InputError, non_negative, whole_number
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.reconstruct import reconstruct_into
from parcpd.model import Array, CPModel, canonical
from parcpd.parallel.group import group_of
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads
from parcpd.partition import Shape, box_shape, shifted, tiles
from parcpd.tensor.create import lay_out, working_dtype
from parcpd.tensor.dense import Tensor

CELL_ENTRIES = 1 << 18
PLANTED_STREAM, NOISE_STREAM = 101, 102  # apart from the streams of a fit with the same seed


def synthetic(
    shape: Any,
    rank: int,
    *,
    noise: float = 0,
    collinearity: float = 0,
    seed: int = 0,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
) -> tuple[Tensor, CPModel]:
    """A distributed tensor, and the model planted in it.

    The factors are Gaussian, with correlation `collinearity` between any two columns. Gaussian
    noise is added whose expected norm is `noise` times the model's.
    """
    rank, seed = whole_number("rank", rank, 1), whole_number("seed", seed, 0)
    noise = non_negative("noise", noise)
    if non_negative("collinearity", collinearity) >= 1:
        raise InputError(f"collinearity must be below 1; got {collinearity}")
    dtype = working_dtype(np.dtype(np.float64), dtype)
    layout = lay_out(group_of(comm), shape, grid, dtype)
    layout.group.require_same(
        "rank, noise, collinearity and seed", (rank, noise, float(collinearity), seed)
    )
    require_memory(layout.group, 24 * rank * (sum(layout.shape) + rank), f"rank {rank}")

    with sized_threads(layout.group):
        rng = np.random.default_rng([seed, PLANTED_STREAM])
        factors = [_correlated(rng, length, rank, collinearity) for length in layout.shape]
        norm2 = hadamard([factor.T @ factor for factor in factors]).sum()
        deviation = noise * math.sqrt(norm2 / math.prod(layout.shape))
        block, sides = aligned_empty(layout.block_shape, dtype), _cell_sides(layout.shape)
        # Whole cells are computed and then cut, so that not even rounding depends on the grid.
        for part in tiles(layout.box, sides):
            index = [span.start // side for span, side in zip(part, sides, strict=True)]
            cell = tuple(
                slice(i * side, min((i + 1) * side, length))
                for i, side, length in zip(index, sides, layout.shape, strict=True)
            )
            values = np.empty(box_shape(cell))
            rows = [factor[span] for factor, span in zip(factors, cell, strict=True)]
            reconstruct_into(values, np.ones(rank), rows)
            if noise:
                rng = np.random.default_rng([seed, NOISE_STREAM, *index])
                values += rng.normal(0, deviation, values.shape)
            block[shifted(part, layout.box, -1)] = values[shifted(part, cell, -1)]
    return Tensor(layout, block), canonical(CPModel(None, factors))


def _correlated(rng: np.random.Generator, length: int, rank: int, correlation: float) -> Array:
    own, common = rng.standard_normal((length, rank)), rng.standard_normal((length, 1))
    return math.sqrt(1 - correlation) * own + math.sqrt(correlation) * common


def _cell_sides(shape: Shape) -> list[int]:
    sides = list(shape)
    while math.prod(sides) > CELL_ENTRIES:
        longest = sides.index(max(sides))
        sides[longest] = -(-sides[longest] // 2)
    return sides
