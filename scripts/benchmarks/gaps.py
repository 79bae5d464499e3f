"""The default fit of a large tensor with gaps, beside that of the same tensor complete.

    OMP_NUM_THREADS=1 mpiexec -n 2 python -m scripts.benchmarks.gaps [SHAPE:RANK:NOISE ...]

A tenth of the entries are missing, at random. Each time is the least of three.
"""

import sys

import numpy as np
from mpi4py import MPI

import parcpd
from scripts.benchmarks.timing import parse_case
from scripts.reporting import print_table

WORLD, MISSING = MPI.COMM_WORLD, 0.1
CASES = [
    "500x500x400:10:0.1",
    "464x464x464:20:0.1",
    "100x100x100x100:8:0.05",
    "500x500x400:10:0.01",
    "500x500x400:10:0",
]


def row(case):
    shape, rank, noise = parse_case(case)
    X, _ = parcpd.synthetic(shape, rank, noise=float(noise))
    is_gap = np.random.default_rng(WORLD.rank).random(X.block.shape, np.float32) < MISSING
    gapped = parcpd.from_function(shape, lambda _: np.where(is_gap, np.nan, X.block), grid=X.grid)
    times = [[parcpd.cp(each, rank).seconds for each in (X, gapped)] for _ in range(3)]
    complete, with_gaps = np.min(times, axis=0)
    return case, f"{complete:.2f}", f"{with_gaps:.2f}", f"{with_gaps / complete:.1f}"


if __name__ == "__main__":
    rows = [row(case) for case in sys.argv[1:] or CASES]
    if WORLD.rank == 0:
        print_table(("Case", "Complete, s", "With gaps, s", "Ratio"), rows)
