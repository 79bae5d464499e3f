"""What a fit will need on any number of processes, before it is submitted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.api.losses import checked_loss
from parcpd.api.options import METHODS
from parcpd.api.settings import method_needs
from parcpd.base.checks import non_negative, whole_number
from parcpd.base.errors import InputError
from parcpd.base.partition import choose_grid, largest_block
from parcpd.base.types import Shape
from parcpd.data.create import checked_shape, working_dtype
from parcpd.data.sparse.sparse_tensor import SparseTensor, check_storage
from parcpd.data.tensor import Tensor
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.parallel.grid import checked_grid
from parcpd.parallel.memory import memory_for_one_process
from parcpd.parallel.sparse_grid import sparse_dims
from parcpd.search.candidates import Kind
from parcpd.search.cores import compression_bytes, core_bytes
from parcpd.solve import cost
from parcpd.solve.footprint import Footprint
from parcpd.solve.sparse_cost import SECONDS_PER_SPARSE_FLOP, Load
from parcpd.solve.sparse_footprint import SparseFootprint
from parcpd.terms.incomplete import IMPUTE_UP_TO, Imputed
from parcpd.terms.least_squares import READING_RANK, LeastSquares
from parcpd.terms.sparse_terms import sparse_sweep_work

MOST_PROCESSES, MOST_ENTRIES, MOST_RANK = 10**7, 10**30, 10**6
DISK_BYTES_PER_SECOND = 1e9  # for each process, as from a modest solid-state disk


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
    method: str = "als",
    n_starts: int | None = None,
    missing: float = 0.0,
    storage: str | None = None,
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
    method, n_starts
        As for `cp` with `gather=False`, which is how the command fits. They change the memory.
    missing : float
        The fraction of a dense tensor's entries that are missing.
    storage : "streamed", optional
        For a dense tensor that stays in its file, under the memory limit of this process.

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
    check_storage(storage, unlisted, "streamed")
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
    if not non_negative("missing", missing) < 1:
        raise InputError(f"missing must be a fraction below 1; got {missing:g}")
    needs = method_needs(
        method, None if n_starts is None else whole_number("n_starts", n_starts, 1)
    )
    if tensor or nonzeros is not None:
        dims = sparse_dims(shape, processes, grid)
        by_row = (
            checked_loss(loss) != GAUSSIAN or (tensor.unlisted if tensor else unlisted) == "missing"
        )
        count = tensor.nonzeros if tensor else whole_number("nonzeros", nonzeros, 1)
        load = Load.of(tensor, dims) if tensor else Load.at_random(shape, count, dims)
        return _sparse_plan(shape, rank, dims, load, count, by_row, needs)
    itemsize = working_dtype(np.dtype(np.float64), dtype).itemsize
    grid = choose_grid(shape, processes) if grid is None else checked_grid(grid, shape, processes)
    block = largest_block(shape, grid)
    newton = checked_loss(loss) != GAUSSIAN or bool(entry_weights)
    sweep_seconds = cost.newton_sweep_seconds if newton else cost.sweep_seconds
    traffic = cost.sweep_traffic(shape, grid, rank, newton)
    compute = sweep_seconds(block, itemsize, rank, sharers=cost.sharers(grid))
    needs |= {"incomplete": missing > 0, "row_systems": missing > IMPUTE_UP_TO}
    compute *= _slowing_by_gaps(missing, rank)
    if storage == "streamed":
        needs["streamed_in"] = memory_for_one_process()
        compute = max(
            compute, (4 if missing else 2) * itemsize * math.prod(block) / DISK_BYTES_PER_SECOND
        )
    weights_bytes = bool(entry_weights) * itemsize * math.prod(block)
    footprint = Footprint(
        shape, itemsize, rank, newton=newton, weights_bytes=weights_bytes, **needs
    )
    if (
        method == "auto"
        and not newton
        and (result := core_bytes(shape, rank, itemsize, Kind.TIGHT))
    ):
        work = compression_bytes(result, storage or "dense") / processes
        footprint = replace(footprint, other_work=work)
    seconds = compute + traffic.seconds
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


def _slowing_by_gaps(missing: float, rank: int) -> float:
    """The passes of imputation, or those for the pairs of columns, over a complete sweep's."""
    if missing > IMPUTE_UP_TO:
        return 1 + max(rank * (rank + 1) / 2, READING_RANK) / max(rank, READING_RANK)
    return Imputed.PASSES / LeastSquares.PASSES if missing else 1


def _sparse_plan(
    shape: Shape,
    rank: int,
    grid: Shape,
    load: Load,
    count: int,
    by_row: bool,
    needs: dict[str, Any],
) -> Plan:
    """Its `block` counts the rows of each factor that the fullest process holds."""
    processes, traffic = math.prod(grid), load.traffic(rank, math.prod(grid), by_row)
    compute = sparse_sweep_work(load.rows, load.nonzeros, rank, by_row) * SECONDS_PER_SPARSE_FLOP
    alone = sparse_sweep_work(shape, count, rank, by_row) * SECONDS_PER_SPARSE_FLOP
    footprint = SparseFootprint(
        shape, 8, rank, row_systems=by_row, nonzeros=load.nonzeros, rows=load.rows, **needs
    )
    seconds, words = compute + traffic.seconds, round(traffic.words)
    efficiency = min(1.0, alone / (processes * seconds))
    return Plan(
        shape, rank, processes, grid, load.rows, round(footprint.bytes_on(grid)), words, 8 * words,
        traffic.collectives, compute, traffic.seconds, seconds, efficiency, load.nonzeros,
    )  # fmt: skip
