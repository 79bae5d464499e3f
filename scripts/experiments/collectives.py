"""parcpd's reduce-scatter and allgather beside MPI's own, between hosts with slow links.

python -m scripts.experiments.collectives

It needs root. The links are slow enough for them, and not the shared cores, to set the time.
"""

import contextlib
import os
import sys
import tempfile
import time

import numpy as np

from parcpd.base.partition import share
from parcpd.parallel import halving
from scripts import ROOT
from scripts.checks.hosts import connect, output_on

RATE, HOSTS, RANK, ROWS, REPEATS = "20mbit", (3, 4, 6), 16, (200, 2000, 10000), 5


def measure():
    from mpi4py.MPI import COMM_WORLD as world

    for rows in ROWS:
        matrix = np.ones((rows, RANK))
        spans = [share(rows, world.size, index) for index in range(world.size)]
        counts = [RANK * (span.stop - span.start) for span in spans]

        def ours(matrix=matrix, rows=rows):
            halving.allgather_rows(world, halving.reduce_scatter(world, matrix), rows)

        def theirs(matrix=matrix, counts=counts):
            part = np.empty(counts[world.rank])
            world.Reduce_scatter(matrix, part, counts)
            world.Allgatherv(part, [np.empty_like(matrix), counts])

        seconds = []
        for exchange in ours, theirs:
            exchange()
            world.Barrier()
            began = time.perf_counter()
            for _ in range(REPEATS):
                exchange()
            world.Barrier()
            seconds.append((time.perf_counter() - began) / REPEATS)
        if world.rank == 0:
            times = f"{1e3 * seconds[0]:.0f} ms, MPI's {1e3 * seconds[1]:.0f} ms"
            print(f"{world.size} hosts, {rows} rows: {times}, {seconds[1] / seconds[0]:.2f}x")


if __name__ == "__main__" and sys.argv[1:]:
    measure()
elif __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(ROOT)
    for count in HOSTS:
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(
                contextlib.chdir(cleanup.enter_context(tempfile.TemporaryDirectory()))
            )
            print(
                output_on(connect(cleanup, count, RATE), 1, "measure", [__file__]),
                end="",
                flush=True,
            )
