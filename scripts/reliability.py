"""How often the default method ends at the best known error, over a suite of hard problems.

    python scripts/reliability.py [--seeds 10] [--first-seed 100] [--data FOLDER] [NAME ...]

The best known error is the least of all runs, plain ALS from the same seeds included, and of two
far longer searches. Under mpiexec, the processes share out the problems. FOLDER adds the amino acid
and bread data of R. Bro's N-way Toolbox, as amino_claus.mat and bread.mat.
"""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI
from scipy.io import loadmat

import parcpd

WATER = Path(__file__).parent.parent / "examples/water.npy"
EXACT, CLOSE, CLOSE_AT_HIGH_RANK, WORSE_THAN_ALS = 1e-10, 1.001, 1.01, 1.01


def planted(rng, shape, rank, collinearity=None, noise=0.0, decades=0):
    """Uniform factors, or Gaussian ones with the given collinearity."""
    if collinearity is None:
        factors = [rng.random((n, rank)) for n in shape]
    else:
        mix = np.linalg.cholesky((1 - collinearity) * np.eye(rank) + collinearity).T
        factors = [rng.standard_normal((n, rank)) @ mix for n in shape]
    array = parcpd.CPModel(np.logspace(0, -decades, rank), factors).to_array()
    return array + noise * np.sqrt(np.mean(array**2)) * rng.standard_normal(shape)


def problems(seed, data):
    """Yields each name, tensor and rank."""
    cube, large = (40, 40, 40), (150, 140, 130)
    for index, (name, rank, *recipe) in enumerate([
        ("exact uniform", 10, cube, 10),
        ("exact collinear 0.99", 10, cube, 10, 0.99),
        ("exact, rank above every mode", 24, (16, 16, 16), 24),
        ("exact, rank too high", 8, (20, 20, 20), 5, 0.7),
        ("exact, four decades", 8, (30, 30, 30), 8, None, 0, 4),
        ("noise 1%", 10, cube, 10, None, 0.01),
        ("noise 10%", 10, cube, 10, None, 0.1),
        ("collinear 0.9, noise 5%", 10, cube, 10, 0.9, 0.05),
        ("collinear 0.99, noise 0.1%", 10, cube, 10, 0.99, 0.001),
        ("rank above a mode", 8, (4, 30, 30), 8, 0.5, 0.01),
        ("rank too high", 8, (30, 30, 30), 5, 0.5, 0.05),
        ("rank too low", 6, (30, 30, 30), 12, 0.3, 0.01),
        ("four decades", 8, (30, 30, 30), 8, 0.5, 1e-5, 4),
        ("order 4", 8, (14,) * 4, 8, 0.8, 0.02),
        ("order 5", 6, (8,) * 5, 6, None, 0.02),
        ("large exact", 12, large, 12, 0.9),
        ("large, noise 30%", 12, large, 12, 0.7, 0.3),
        ("large, rank too high", 9, large, 6, 0.5, 0.1),
        ("large, rank too low", 6, large, 14, 0.3, 0.01),
        ("large, four decades", 10, large, 10, 0.5, 1e-3, 4),
        ("large order 4", 7, (50, 45, 40, 35), 7, 0.8, 0.05),
    ]):  # fmt: skip
        yield name, planted(np.random.default_rng([seed, index]), *recipe), rank
    for rank in 20, 40:
        yield f"water, rank {rank}", np.load(WATER), rank
    if data:
        amino = loadmat(data / "amino_claus.mat")["X"].reshape(5, 201, 61, order="F")
        yield "amino acids, rank 3", amino, 3
        yield "amino acids, rank 5", amino, 5
        yield "bread, rank 4", loadmat(data / "bread.mat")["X"].reshape(10, 11, 8, order="F"), 4


def judge(name, array, rank, seeds):
    auto = [parcpd.cp(array, rank, seed=seed) for seed in seeds]
    als = [parcpd.cp(array, rank, seed=seed, method="als", max_sweeps=2000) for seed in seeds]
    thorough = parcpd.cp(array, rank, seed=seeds[-1] + 1, n_starts=40, tol=1e-11)
    onward = parcpd.cp(array, rank, init=thorough.model, tol=0, max_sweeps=2000)
    best = min(result.rel_error for result in (*auto, *als, thorough, onward))
    goal = max(EXACT, best * (CLOSE_AT_HIGH_RANK if name.startswith("water") else CLOSE))
    reached, als_reached = (sum(r.rel_error <= goal for r in runs) for runs in (auto, als))
    pairs = zip(auto, als, strict=True)
    worse = sum(a.rel_error > max(EXACT, WORSE_THAN_ALS * b.rel_error) for a, b in pairs)
    seconds, als_seconds = (statistics.median(r.seconds for r in runs) for runs in (auto, als))
    starts = statistics.median(result.n_starts for result in auto)
    print(
        f"{name:30} best {best:9.3e}  auto {reached:2} in {seconds:5.2f} s, {starts:2.0f} starts  "
        f"als {als_reached:2} in {als_seconds:5.2f} s  worse than als {worse}",
        flush=True,
    )
    return np.array([len(seeds), reached, als_reached, worse])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only problems whose names hold one of these")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100, help="also draws the tensors")
    parser.add_argument("--data", type=Path)
    arguments, world = parser.parse_args(), MPI.COMM_WORLD
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    totals = np.zeros(4, int)
    for index, problem in enumerate(problems(arguments.first_seed, arguments.data)):
        wanted = any(name in problem[0] for name in arguments.names or [""])
        if wanted and index % world.size == world.rank:
            totals += judge(*problem, seeds)
    runs, reached, als_reached, worse = world.allreduce(totals)
    if world.rank == 0:
        print(f"of {runs} runs, auto reached {reached} and als {als_reached}; {worse} ended worse")
    return reached < 0.97 * runs or worse > 0


if __name__ == "__main__":
    sys.exit(int(main()))
