"""Bytes sent per sweep by the busiest process, against `parcpd plan`. Needs Open MPI.

Open MPI counts every message, those inside collectives too. A sweep's share is the difference
between a longer and a shorter fit. SPARSE_FILES may list more sparse tensors to check.
"""

import os
import sys
from pathlib import Path

import numpy as np

import parcpd
from scripts.checks.checking import checks, command, is_open_mpi, listed, output, run

CASES = {
    ((200, 200, 200), 16): (2, 3, 4, 7, 8, 12, 16, 27, 32),
    ((200, 200, 200), 64): (8, 12),
    ((48, 48, 48, 48), 12): (2, 5, 16, 24),
    ((3000, 60, 40), 10): (6, 13),
}
SHORT, LONG, ALLOWED = 2, 8, 0.10
SPARSE_ALLOWED, BALANCE = 0.15, 1.3
FULLEST = """
import sys, parcpd
from mpi4py.MPI import COMM_WORLD as world, MAX
most = world.reduce(len(parcpd.load(sys.argv[1]).entries()[1]), MAX)
print(most or "", end="")
"""


def bytes_sent(rank, processes, sweeps, path="x.npy"):
    line = f"fit {path} -r {rank} --method als --tol 0 --max-sweeps {sweeps} -o m.npz"
    output(
        command(line, processes),
        OMPI_MCA_pml="ob1,monitoring",
        OMPI_MCA_pml_monitoring_enable="1",
        OMPI_MCA_pml_monitoring_enable_output="3",
        OMPI_MCA_pml_monitoring_filename="sent",
    )
    reports = (Path(f"sent.{index}.prof").read_text().splitlines() for index in range(processes))
    # A row is: E, sender, receiver, bytes.
    tables = ([row.split() for row in report if row.startswith("E\t")] for report in reports)
    return np.array([sum(int(row[3]) for row in rows if row[1] != row[2]) for rows in tables])


if __name__ == "__main__":
    if not is_open_mpi():
        sys.exit("run it with: make check-traffic MPI=openmpi VENV=.venv-openmpi")
    with checks() as check:
        for (shape, rank), counts in CASES.items():
            run(f"generate x.npy --shape {listed(shape)} -r {rank} --noise 0.1")
            for count in counts:
                sent = bytes_sent(rank, count, LONG) - bytes_sent(rank, count, SHORT)
                busiest, plan = sent.max() / (LONG - SHORT), parcpd.plan(shape, rank, count)
                check(
                    abs(busiest / plan.bytes_sent - 1) <= ALLOWED,
                    f"{listed(shape)} rank {rank} on {count} as {listed(plan.grid)}: counted "
                    f"{busiest:.0f}, planned {plan.bytes_sent}, {busiest / plan.bytes_sent:.3f}",
                )
        run("generate x.tns --shape 40000,9000,700,60 -r 12 --nonzeros 2000000")
        for path in "x.tns", *os.environ.get("SPARSE_FILES", "").split():
            X = parcpd.load(path)
            for count in 8, 32:
                sent = bytes_sent(16, count, LONG, path) - bytes_sent(16, count, SHORT, path)
                busiest, plan = sent.max() / (LONG - SHORT), parcpd.plan(X, 16, count)
                fullest = int(output(command(path, count, ("-c", FULLEST)))) * count / X.nonzeros
                check(
                    abs(busiest / plan.bytes_sent - 1) <= SPARSE_ALLOWED and fullest <= BALANCE,
                    f"{Path(path).name} on {count}: counted {busiest / plan.bytes_sent:.3f} of the "
                    f"plan; the fullest has {fullest:.2f} of the mean",
                )
