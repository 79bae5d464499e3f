"""Derive the constants of `PassCosts` on this machine, and show what the present ones lose.

    OMP_NUM_THREADS=1 mpiexec -n CORES python -m scripts.experiments.pass_costs [--passes 150]

It times random passes on every core at once, and fits the logarithms of half of the times. The
others judge each set of constants by how much slower its choices are than the best ones.
"""

import argparse
import math
from dataclasses import asdict
from functools import partial
from itertools import combinations

import numpy as np
from mpi4py import MPI
from scipy.optimize import least_squares

from parcpd.kernels.buffers import Scratch, aligned_empty
from parcpd.kernels.dense.contract import contract_middle, contract_outer
from parcpd.kernels.dense.pass_costs import COSTS, PassCosts
from scripts.benchmarks.timing import best_seconds
from scripts.reporting import print_table

WORLD, ENTRIES, RANKS = MPI.COMM_WORLD, 20_000_000, (1, 4, 9, 16, 30, 60)
PULL = 0.2  # toward the present constants, which some timings say little about


def random_pass(rng):
    """One whose result and weights are smaller than the block, as a plan's are."""
    while True:
        length, columns = np.exp(rng.uniform(np.log(8), np.log(50_000), 2)).astype(int).tolist()
        pages = ENTRIES // (length * columns)
        if rng.random() < 0.4:
            pages, length = 1, ENTRIES // columns
        rank = int(rng.choice(RANKS))
        if pages and min(length, pages * columns) > 2 * rank:
            return (pages, length, columns), bool(rng.integers(2)), 8, rank


def timed(entries, case, compiled):
    (pages, length, columns), keeps_middle, _, rank = case
    x = entries[: pages * length * columns].reshape(pages, length, columns)
    if keeps_middle:
        contract, w, out = (
            contract_outer,
            np.ones((pages * columns, rank)),
            np.zeros((rank, length)),
        )
    else:
        contract, w, out = (
            contract_middle,
            np.ones((length, rank)),
            np.zeros((rank, pages, columns)),
        )
    WORLD.Barrier()
    seconds = best_seconds(partial(contract, x, [w], out, compiled, Scratch(float)))
    return WORLD.allreduce(seconds, MPI.MAX)


def predicted(costs, runs):
    return np.array(
        [(costs.on_kernel if compiled else costs.on_blas)(*case) for case, compiled in runs]
    )


def fitted(runs, seconds):
    present = np.array(list(asdict(COSTS).values()))

    def misfits(logs):
        errors = np.log(predicted(PassCosts(*present * np.exp(logs)), runs) / seconds)
        return np.concatenate([errors, PULL * logs])

    logs = least_squares(misfits, np.zeros(len(present)), loss="soft_l1", f_scale=0.2).x
    return PassCosts(*present * np.exp(logs))


def regret(costs, runs, seconds):
    """The mean loss from choosing by the model between two passes of one rank."""
    per_entry = np.array([1 / math.prod(case[0]) for case, _ in runs])
    guess, truth = predicted(costs, runs) * per_entry, seconds * per_entry
    pairs = [
        pair
        for pair in combinations(range(len(runs)), 2)
        if len({runs[i][0][3] for i in pair}) == 1
    ]
    return np.mean([truth[min(p, key=guess.__getitem__)] / truth[list(p)].min() - 1 for p in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--passes", type=int, default=150)
    rng, entries = np.random.default_rng(0), aligned_empty((ENTRIES,), float)
    entries[...] = 1
    cases = [random_pass(rng) for _ in range(parser.parse_args().passes)]
    runs = [
        (c, compiled)
        for c in cases
        for compiled in (True, False)
        if compiled or COSTS.on_blas(*c) < math.inf
    ]
    seconds, half = np.array([timed(entries, *run) for run in runs]), len(runs) // 2
    if WORLD.rank == 0:
        both = COSTS, fitted(runs[:half], seconds[:half])
        rows = [
            [name, *(f"{getattr(costs, name):.3g}" for costs in both)] for name in asdict(COSTS)
        ]
        losses = (f"{regret(costs, runs[half:], seconds[half:]):.1%}" for costs in both)
        print_table(["Constant", "Present", "Derived"], [*rows, ["Time lost by a choice", *losses]])


if __name__ == "__main__":
    main()
