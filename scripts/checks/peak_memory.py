"""Peak memory of each process during `parcpd fit`, against 1.15 x its block + 250 MB.

mpiexec -n 2 python -m scripts.checks.peak_memory fit x.npy --rank 12 --max-sweeps 5 -o m.npz

The memory check runs this file by its path from another folder, so it imports no other script.
"""

import resource
import sys

from mpi4py import MPI

from parcpd.cli import common, main


def measured_load(arguments, load=common.load_input):
    tensor = load(arguments)
    blocks.append(tensor.block.nbytes)
    return tensor


if __name__ == "__main__":
    blocks = []
    common.load_input = measured_load
    if status := main([*sys.argv[1:], "--quiet"]):
        sys.exit(status)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    rows = MPI.COMM_WORLD.allgather((blocks[0] / 1e6, peak / 1e6, 1.15 * blocks[0] / 1e6 + 250))
    if MPI.COMM_WORLD.rank == 0:
        block, peak, bound = max(rows, key=lambda row: row[1] - row[2])
        print(f"worst process: block {block:.0f} MB, peak {peak:.0f} MB, bound {bound:.0f} MB")
        print(f"highest peak: {max(row[1] for row in rows):.1f} MB")
    sys.exit(any(peak > bound for _, peak, bound in rows))
