"""Seconds per ALS sweep of one library, in a process of its own; sweeps.py runs it.

python -m scripts.benchmarks.contenders LIBRARY SHAPE:RANK[:F|float32]
"""

import os
import sys

import numpy as np

from scripts.benchmarks.timing import best_seconds, parse_case


def parcpd_sweeps(array, rank):
    import parcpd
    from parcpd.kernels.jit import cpu

    if os.environ.get("OPENBLAS_CORETYPE") == "Haswell":
        cpu.host = lambda: cpu.Cpu("haswell", "+avx2,+fma")
    order = "C" if array.flags.c_contiguous else "F"
    tensor = parcpd.from_function(array.shape, lambda slices: array[slices].copy(order))
    return lambda n: parcpd.cp(tensor, rank, method="als", tol=0, max_sweeps=n)


def tensorly_sweeps(array, rank):
    from tensorly.decomposition import parafac

    return lambda n: parafac(array, rank, n_iter_max=n, tol=0, init="random")


def pyttb_sweeps(array, rank):
    import pyttb

    tensor = pyttb.tensor(np.asfortranarray(array))
    return lambda n: pyttb.cp_als(tensor, rank, maxiters=n, stoptol=0, printitn=0)


def pygenten_sweeps(array, rank):
    import pygenten

    tensor, method = (
        pygenten.Tensor(np.asfortranarray(array, float)),
        pygenten.MTTKRP_Method.MttkrpPhan,
    )
    options = {"rank": rank, "tol": 0, "printitn": 0, "mttkrp_method": method}
    return lambda n: pygenten.cp_als(tensor, maxiters=n, **options)


if __name__ == "__main__":
    library, (shape, rank, *flags) = sys.argv[1], parse_case(sys.argv[2])
    array = np.random.default_rng(1).random(shape, "float32" if "float32" in flags else "float64")
    sweeps = globals()[f"{library}_sweeps"](
        np.asfortranarray(array) if "F" in flags else array, rank
    )
    extra, repeats = (12, 3) if library == "parcpd" else (4, 2)  # the others take far longer
    sweeps(2 if library == "parcpd" else 1)
    short, long = (best_seconds(lambda n=n: sweeps(n), repeats) for n in (1, 1 + extra))
    sys.stdout.write(f"seconds {(long - short) / extra}\n")
    sys.stdout.flush()
    if library == "pygenten":  # it aborts if Python frees its arrays at exit
        os._exit(0)
