"""What a fit will need on any number of processes, before it is submitted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.api.losses import checked_loss
from parcpd.base.checks import whole_number
from parcpd.base.errors import InputError
from parcpd.base.partition import choose_grid, largest_block
from parcpd.base.types import Shape
from parcpd.data.create import checked_shape, working_dtype
from parcpd.data.sparse.sparse_tensor import SparseTensor, check_storage
from parcpd.data.tensor import Tensor
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.parallel.grid import checked_grid
from parcpd.parallel.sparse_grid import sparse_dims
from parcpd.solve import cost
from parcpd.solve.footprint import Footprint
from parcpd.solve.sparse_cost import SECONDS_PER_SPARSE_FLOP, Load
from parcpd.solve.sparse_footprint import SparseFootprint
from parcpd.terms.sparse_terms import sparse_sweep_work

MOST_PROCESSES, MOST_ENTRIES, MOST_RANK = 10**7, 10**30, 10**6


@dataclass(frozen=True)
class Plan:
    """For one ALS sweep on the busiest process, with one core to each process."""

    shape: Shape
    rank: int
    processes: int
    grid: Shape
    block: Shape
    memory_bytes: int
    words: int  # of 8 bytes, sent
    bytes_sent: int
    collectives: int
    compute_seconds: float
    communication_seconds: float
    seconds_per_sweep: float
    efficiency: float  # against the same model on one process
    nonzeros: int | None = None  # on the fullest process, if the tensor is sparse


def plan(
    shape: Any,
    rank: int,
    processes: int,
    *,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    loss: Any = "gaussian",
    entry_weights: bool = False,
    nonzeros: int | None = None,
    unlisted: str = "zero",
) -> Plan:
    """The grid, memory, traffic and time that the solver's own cost model predicts.

    Given a shape, it needs no data and starts no MPI.

    Parameters
    ----------
    shape : sequence of int, or a tensor
        Each mode's length. A sparse tensor's own entries give a far better plan than their count.
    rank : int
        The number of components.
    processes : int
        With one core each.
    grid, dtype
        As for `distribute`.
    loss
        As for `cp`.
    entry_weights : bool
        Whether the fit has a distributed tensor of them.
    nonzeros, unlisted
        For a sparse tensor of that shape, whose entries are taken to lie at random.

    Examples
    --------
    >>> parcpd.plan((4000, 4000, 4000), 50, 512).grid
    (8, 8, 8)
    """
    tensor = shape if isinstance(shape, SparseTensor) else None
    shape = shape.shape if isinstance(shape, Tensor) else shape
    shape, rank = checked_shape(shape), whole_number("rank", rank, 1)
    processes = whole_number("processes", processes, 1)
    if processes > MOST_PROCESSES or math.prod(shape) > MOST_ENTRIES or rank > MOST_RANK:
        raise InputError("a plan covers up to 1e7 processes, 1e30 entries and rank 1e6")
    if tensor or nonzeros is not None:
        check_storage(None, unlisted)
        dims = sparse_dims(shape, processes, grid)
        by_row = (
            checked_loss(loss) != GAUSSIAN or (tensor.unlisted if tensor else unlisted) == "missing"
        )
        count = tensor.nonzeros if tensor else whole_number("nonzeros", nonzeros, 1)
        load = Load.of(tensor, dims) if tensor else Load.at_random(shape, count, dims)
        return _sparse_plan(shape, rank, dims, load, count, by_row)
    itemsize = working_dtype(np.dtype(np.float64), dtype).itemsize
    grid = choose_grid(shape, processes) if grid is None else checked_grid(grid, shape, processes)
    block = largest_block(shape, grid)
    newton = checked_loss(loss) != GAUSSIAN or bool(entry_weights)
    sweep_seconds = cost.newton_sweep_seconds if newton else cost.sweep_seconds
    traffic = cost.sweep_traffic(shape, grid, rank, newton)
    compute = sweep_seconds(block, itemsize, rank, sharers=cost.sharers(grid))
    seconds = compute + traffic.seconds
    weights_bytes = bool(entry_weights) * itemsize * math.prod(block)
    footprint = Footprint(shape, itemsize, rank, newton=newton, weights_bytes=weights_bytes)
    return Plan(
        shape,
        rank,
        processes,
        grid,
        block,
        round(footprint.bytes_on(grid)),
        round(traffic.words),
        8 * round(traffic.words),
        traffic.collectives,
        compute,
        traffic.seconds,
        seconds,
        min(1.0, sweep_seconds(shape, itemsize, rank) / (processes * seconds)),
    )


def _sparse_plan(
    shape: Shape, rank: int, grid: Shape, load: Load, count: int, by_row: bool
) -> Plan:
    """Its `block` counts the rows of each factor that the fullest process holds."""
    processes, traffic = math.prod(grid), load.traffic(rank, math.prod(grid), by_row)
    compute = sparse_sweep_work(load.rows, load.nonzeros, rank, by_row) * SECONDS_PER_SPARSE_FLOP
    alone = sparse_sweep_work(shape, count, rank, by_row) * SECONDS_PER_SPARSE_FLOP
    footprint = SparseFootprint(
        shape, 8, rank, row_systems=by_row, nonzeros=load.nonzeros, rows=load.rows
    )
    seconds, words = compute + traffic.seconds, round(traffic.words)
    efficiency = min(1.0, alone / (processes * seconds))
    return Plan(
        shape, rank, processes, grid, load.rows, round(footprint.bytes_on(grid)), words, 8 * words,
        traffic.collectives, compute, traffic.seconds, seconds, efficiency, load.nonzeros,
    )  # fmt: skip
