"""What a fit will need on any number of processes, before it is submitted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.errors import InputError, whole_number
from parcpd.parallel.grid import checked_grid
from parcpd.partition import Shape, choose_grid, largest_block
from parcpd.solve import cost
from parcpd.tensor.create import checked_shape, working_dtype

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


def plan(
    shape: Any, rank: int, processes: int, *, grid: Any = None, dtype: DTypeLike | None = None
) -> Plan:
    """The grid, memory, traffic and time that the solver's own cost model predicts."""
    shape, rank = checked_shape(shape), whole_number("rank", rank, 1)
    processes = whole_number("processes", processes, 1)
    if processes > MOST_PROCESSES or math.prod(shape) > MOST_ENTRIES or rank > MOST_RANK:
        raise InputError("a plan covers up to 1e7 processes, 1e30 entries and rank 1e6")
    itemsize = working_dtype(np.dtype(np.float64), dtype).itemsize
    grid = choose_grid(shape, processes) if grid is None else checked_grid(grid, shape, processes)
    block = largest_block(shape, grid)
    traffic = cost.sweep_traffic(shape, grid, rank)
    compute = cost.sweep_seconds(block, itemsize, rank, sharers=cost.sharers(grid))
    seconds = compute + traffic.seconds
    return Plan(
        shape,
        rank,
        processes,
        grid,
        block,
        round(cost.fit_bytes(shape, grid, itemsize, rank)),
        round(traffic.words),
        8 * round(traffic.words),
        traffic.collectives,
        compute,
        traffic.seconds,
        seconds,
        min(1.0, cost.sweep_seconds(shape, itemsize, rank) / (processes * seconds)),
    )
