"""Tensors with a planted model, identical on any number of processes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.base.arithmetic import ceil_div
from parcpd.base.checks import non_negative, whole_number
from parcpd.base.devices import beside
from parcpd.base.errors import InputError
from parcpd.base.partition import box_shape, shifted, tiles
from parcpd.base.types import Array, Shape
from parcpd.data.create import checked_shape, empty_block, lay_out, working_dtype
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.planted_entries import events, focused_factors, sampled
from parcpd.data.sparse.sparse_tensor import check_storage, stored_as
from parcpd.data.tensor import Tensor
from parcpd.kernels.dense.reconstruct import reconstruct_into
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import canonical
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import Group, group_of
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import require_memory

CELL_ENTRIES = 1 << 18
PLANTED_STREAM, NOISE_STREAM = 101, 102  # apart from the streams of a fit with the same seed


def synthetic(
    shape: Any,
    rank: int,
    *,
    noise: float = 0,
    collinearity: float = 0,
    seed: int = 0,
    nonzeros: int | None = None,
    unlisted: str = "zero",
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> tuple[Tensor, CPModel]:
    """A distributed tensor, and the model planted in it. Both are the same on any grid or device.

    Parameters
    ----------
    shape : sequence of int
        Each mode's length.
    rank : int
        The number of components. Their factors are Gaussian.
    noise : float
        The expected norm of the Gaussian noise that is added, relative to the model's.
    collinearity : float
        The correlation between any two columns of a factor, from 0 to below 1.
    seed : int
        Chooses the factors and the noise.
    nonzeros : int, optional
        Makes a sparse tensor of about so many entries.
    unlisted : "zero" or "missing"
        With "missing", those are entries at random places. With "zero", they are counts of so many
        events, whose rates are a non-negative model.
    comm, grid, dtype, device
        As for `distribute`.

    Examples
    --------
    >>> X, planted = parcpd.synthetic((20, 15, 10), rank=3, noise=0.1)
    >>> planted
    CPModel(shape=(20, 15, 10), rank=3)
    """
    group = group_of(comm)
    recipe = {"rank": rank, "noise": noise, "collinearity": collinearity, "seed": seed}
    listing = {"nonzeros": nonzeros, "unlisted": unlisted}
    with collective(group, shape=shape, grid=grid, dtype=dtype, device=device, **listing, **recipe):
        _check(group, checked_shape(shape), rank, noise, collinearity, seed)
        check_storage(None, unlisted)
        if nonzeros is not None:
            entries, model = _listed(
                group, checked_shape(shape), nonzeros, unlisted, rank, noise, collinearity, seed
            )
            return stored_as(
                "sparse", group, entries, model.shape, unlisted, (), grid, dtype, device
            ), model
        if unlisted != "zero":
            raise InputError("unlisted needs nonzeros, the number of entries that are listed")
        dtype = working_dtype(np.dtype(np.float64), dtype)
        layout = lay_out(group, shape, grid, dtype, device=device, from_host=False)
        return _planted(layout, empty_block(layout, dtype, device), rank, noise, collinearity, seed)


def _check(group: Group, shape: Shape, rank: Any, noise: Any, collinearity: Any, seed: Any) -> None:
    whole_number("seed", seed, 0)
    non_negative("noise", noise)
    if non_negative("collinearity", collinearity) >= 1:
        raise InputError(f"collinearity must be below 1; got {collinearity}")
    require_memory(group, 24 * whole_number("rank", rank, 1) * (sum(shape) + rank), f"rank {rank}")


def _gaussian(
    shape: Shape, rank: int, noise: float, collinearity: float, seed: int
) -> tuple[list[Array], float]:
    """The factors, and the standard deviation of the noise."""
    rng = np.random.default_rng([seed, PLANTED_STREAM])
    factors = [_correlated(rng, length, rank, collinearity) for length in shape]
    norm2 = hadamard([factor.T @ factor for factor in factors]).sum()
    return factors, noise * math.sqrt(norm2 / math.prod(shape))


def _listed(
    group: Group,
    shape: Shape,
    count: Any,
    unlisted: str,
    rank: int,
    noise: float,
    collinearity: float,
    seed: int,
) -> tuple[Entries, CPModel]:
    count = whole_number("nonzeros", count, 1)
    require_memory(group, 40 * len(shape) * count / group.size, f"{count:,} entries")
    if unlisted == "missing":
        if count >= math.prod(shape):
            raise InputError(
                f"nonzeros must be below the {math.prod(shape):,} entries of the shape"
            )
        factors, deviation = _gaussian(shape, rank, noise, collinearity, seed)
        model = canonical(CPModel(None, factors))
        return sampled(group, model, count, deviation, seed), model
    if noise or collinearity:
        raise InputError("counts of events take no noise or collinearity; unlisted='missing' does")
    factors = focused_factors(np.random.default_rng([seed, PLANTED_STREAM]), shape, rank)
    model = canonical(CPModel(np.full(rank, count / rank), factors), range(len(shape)))
    return events(group, factors, count, seed), model


def _planted(
    layout: Grid, block: Array, rank: int, noise: float, collinearity: float, seed: int
) -> tuple[Tensor, CPModel]:
    factors, deviation = _gaussian(layout.shape, rank, noise, collinearity, seed)
    sides = _cell_sides(layout.shape)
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
        block[shifted(part, layout.box, -1)] = beside(block, values[shifted(part, cell, -1)])
    return Tensor(layout, block), canonical(CPModel(None, factors))


def _correlated(rng: np.random.Generator, length: int, rank: int, correlation: float) -> Array:
    own, common = rng.standard_normal((length, rank)), rng.standard_normal((length, 1))
    return math.sqrt(1 - correlation) * own + math.sqrt(correlation) * common


def _cell_sides(shape: Shape) -> list[int]:
    sides = list(shape)
    while math.prod(sides) > CELL_ENTRIES:
        longest = sides.index(max(sides))
        sides[longest] = ceil_div(sides[longest], 2)
    return sides
