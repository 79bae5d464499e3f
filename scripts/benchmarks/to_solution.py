"""The default method's time to a solution, against ALS at PLANC's speed.

    OMP_NUM_THREADS=1 mpiexec -n 2 python -m scripts.benchmarks.to_solution planted [CASE ...]
    OMP_NUM_THREADS=1 mpiexec -n 2 python -m scripts.benchmarks.to_solution measured FILE:RANK ...

A planted case is SHAPE:RANK:COLLINEARITY:NOISE, and ALS runs until it is within 0.1% of the
default's error. On measured data it would never end, so it runs for 1,000 sweeps. ALS is charged
only for the two matrix products of a sweep at the optimal split, which is what PLANC spends.
"""

import argparse
import math
import statistics
import warnings
from pathlib import Path

import numpy as np
from mpi4py import MPI

import parcpd
from scripts.benchmarks.timing import best_seconds, parse_case
from scripts.reliability.planted import mixing_matrix
from scripts.reporting import print_table

WORLD = MPI.COMM_WORLD
MEASURED_SWEEPS, LARGEST_RATIO, EXACT = 1000, 100, 1e-6
PLANTED = [
    "300x300x300:20:0.75:0",
    "300x300x300:20:0.75:0.01",
    "300x300x300:10:0.9:0.05",
    "300x300x300:30:0.5:0.1",
    "70x70x70x70:12:0.8:0.01",
    "1500x300x50:15:0.7:0.03",
]


def sweep_seconds(array, rank):
    share = np.array_split(array, WORLD.size)[WORLD.rank]
    sizes = [math.prod(share.shape[:split]) for split in range(1, share.ndim)]
    matrix = share.reshape(min(sizes, key=lambda rows: rows + share.size // rows), -1)
    left, right = (np.ones((rank, length)) for length in matrix.shape)
    WORLD.Barrier()
    return WORLD.allreduce(best_seconds(lambda: (left @ matrix, right @ matrix.T), 8), MPI.MAX)


def default_fit(array, rank):
    parcpd.cp(parcpd.distribute(array), rank, seed=1, max_seconds=5)  # compiles the kernels
    return parcpd.cp(parcpd.distribute(array), rank)


def planted(case):
    shape, rank, *numbers = parse_case(case)
    (collinearity, noise), rng = map(float, numbers), np.random.default_rng(0)
    factors = [rng.standard_normal((n, rank)) @ mixing_matrix(rank, collinearity) for n in shape]
    array = parcpd.CPModel(None, factors).to_array()
    array += noise * np.sqrt(np.mean(array**2)) * rng.standard_normal(shape)
    ours, per_sweep = default_fit(array, rank), sweep_seconds(array, rank)
    goal = max(1.001 * ours.rel_error, EXACT)
    limits = {"tol": 0, "max_sweeps": math.ceil(LARGEST_RATIO * ours.seconds / per_sweep)}
    als = parcpd.cp(
        parcpd.distribute(array),
        rank,
        method="als",
        callback=lambda s: s.rel_error < goal,
        **limits,
    )
    return case, array, als, per_sweep, ours


def measured(case):
    path, rank = case.rsplit(":", 1)
    array, rank = np.load(path).astype(float, order="C"), int(rank)
    ours, per_sweep = default_fit(array, rank), sweep_seconds(array, rank)
    als = parcpd.cp(parcpd.distribute(array), rank, method="als", tol=0, max_sweeps=MEASURED_SWEEPS)
    name = f"{Path(path).stem}, {'×'.join(map(str, array.shape))}, rank {rank}"
    return name, array, als, per_sweep, ours


def cells(array, result, seconds):
    size = np.linalg.norm(result.model.weights) / np.linalg.norm(array)
    return f"{result.rel_error:.5g}", f"{size:.1f}", f"{seconds:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["planted", "measured"])
    parser.add_argument("cases", nargs="*", default=PLANTED)
    arguments, rows, ratios = parser.parse_args(), [], []
    warnings.simplefilter("ignore", parcpd.FitWarning)
    for case in arguments.cases:
        name, array, als, per_sweep, ours = globals()[arguments.kind](case)
        ratios.append(als.sweeps * per_sweep / ours.seconds)
        theirs = cells(array, als, als.sweeps * per_sweep)
        rows.append([name, *theirs, *cells(array, ours, ours.seconds), f"{ratios[-1]:.0f}"])
    if WORLD.rank == 0:
        print_table(
            ["Tensor", "ALS: error", "size", "s", "Default: error", "size", "s", "Ratio"], rows
        )
        print(f"geometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
