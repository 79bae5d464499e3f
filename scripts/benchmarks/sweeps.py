"""Time per ALS sweep of parcpd and its peers on the same cores, with the machine's roofline.

    python -m scripts.benchmarks.sweeps [--planc BINARY] [--blas LIBRARY] [--peers ...]
        [SHAPE:RANK ...]

parcpd runs as one process per core and as one process with threads. PLANC runs as one process per
core, cut along its first mode and along its last, and keeps the better time. The other peers run
with threads, and are left out if they are not installed. Add :F or :float32 to a case for the
libraries that tell those apart.

--avx2 needs OPENBLAS_CORETYPE=Haswell in the environment, and the other runs need it unset.
"""

import argparse
import importlib.util
import math
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from parcpd.kernels.buffers import aligned_empty
from scripts.benchmarks.timing import best_seconds, parse_case
from scripts.reporting import panels, print_table, save

CASES = [
    "400x400x400:10", "400x400x400:32", "400x400x400:128", "100x100x100x100:10",
    "40x40x40x40x40:16", "10x10x10x10x10x10x10x10:10", "2000x500x60:20",
]  # fmt: skip
CORES = len(os.sched_getaffinity(0))
MPIEXEC = ["mpiexec", "-n", str(CORES)]


def output_of(command, threads, **variables):
    env = os.environ | {"OMP_NUM_THREADS": str(threads)} | variables
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def library_seconds(library, case, launcher=(), **variables):
    command = [*launcher, sys.executable, "-m", "scripts.benchmarks.contenders", library, case]
    output = output_of(command, 1 if launcher else CORES, **variables)
    return max(map(float, re.findall(r"^seconds (\S+)", output, re.MULTILINE)))


def planc_seconds(binary, case):
    shape, rank, *_ = parse_case(case)

    def whole_run(grid, sweeps):
        sizes = ["-d", " ".join(map(str, shape)), "-p", " ".join(map(str, grid)), "-k", str(rank)]
        als = f"-a 6 -e 1 --dimtree 1 -i rand_uniform -t {sweeps}".split()
        outputs = (output_of([*MPIEXEC, binary, *als, *sizes], 1) for _ in range(2))
        return min(float(re.search(r"NTF took (\S+) secs", output)[1]) for output in outputs)

    grid = [CORES] + [1] * (len(shape) - 1)
    return min((whole_run(cut, 14) - whole_run(cut, 2)) / 12 for cut in (grid, grid[::-1]))


def roofline():
    """Bytes read and float64 flops per second, over all cores."""
    vectors, square = aligned_empty((CORES, 60_000_000), float), np.ones((2000, 2000))
    vectors[:] = 1
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        reading = best_seconds(lambda: list(pool.map(np.dot, vectors, vectors)), 5)
        multiplying = best_seconds(
            lambda: list(pool.map(np.dot, [square] * CORES, [square] * CORES))
        )
    return vectors.nbytes / reading, CORES * 2 * len(square) ** 3 / multiplying


def plot(cases, columns):
    figure, (axis,) = panels(1, width=11)
    width = 0.85 / len(columns)
    for index, (name, seconds) in enumerate(columns.items()):
        axis.bar(np.arange(len(cases)) + index * width, 1e3 * np.array(seconds), width, label=name)
    axis.set_xticks(
        np.arange(len(cases)) + 0.36, [label(case).replace(", ", "\n") for case in cases]
    )
    axis.set_yscale("log")
    axis.set(ylim=(10, None), ylabel="milliseconds per sweep", title=f"ALS on {CORES} cores")
    figure.legend(loc="outside right center")
    save(figure, "benchmark")


def label(case):
    shape, rank, *flags = parse_case(case)
    sides = f"{shape[0]}^{len(shape)}" if len(set(shape)) == 1 else case.split(":")[0]
    return ", ".join([sides, f"rank {rank}", *flags])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--planc", help="the path of PLANC's dense distntf binary")
    parser.add_argument(
        "--blas", default="", help="a current OpenBLAS for pygenten; its own is old"
    )
    parser.add_argument("--peers", default="pygenten,pyttb,tensorly")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--plot", action="store_true", help="redraw the figure in docs/")
    arguments = parser.parse_args()
    if os.environ.get("OPENBLAS_CORETYPE") != ("Haswell" if arguments.avx2 else None):
        sys.exit("OPENBLAS_CORETYPE must be Haswell with --avx2, and unset without it")
    bandwidth, flops = roofline()
    kernel = threadpool_info()[0].get("architecture")
    print(f"{CORES} cores, {kernel} BLAS: {bandwidth / 1e9:.0f} GB/s, {flops / 1e9:.0f} GFLOP/s")

    def floor(case):
        shape, rank, *flags = parse_case(case)
        entries = math.prod(shape) / (2 if "float32" in flags else 1)
        return max(16 * entries / bandwidth, 4 * entries * rank / flops)

    timers = {
        "parcpd": lambda case: library_seconds("parcpd", case, MPIEXEC),
        "parcpd, threads": lambda case: library_seconds("parcpd", case),
        "two-pass floor": floor,
    }
    if arguments.planc:
        timers["PLANC"] = lambda case: planc_seconds(arguments.planc, case)
    for peer in filter(importlib.util.find_spec, filter(None, arguments.peers.split(","))):
        # Left to spin, its OpenMP threads would compete with those of its BLAS.
        tuned = {"LD_PRELOAD": arguments.blas, "OMP_WAIT_POLICY": "passive"}
        preload = tuned if peer == "pygenten" else {}
        timers[peer] = lambda case, peer=peer, env=preload: library_seconds(peer, case, **env)
    times = [[timer(case) for timer in timers.values()] for case in arguments.cases]
    rows = zip(arguments.cases, times, strict=True)
    print_table(
        ["ms per sweep", *timers], [[label(c), *(f"{s * 1e3:.0f}" for s in r)] for c, r in rows]
    )
    columns = dict(zip(timers, zip(*times, strict=True), strict=True))
    for name in list(timers)[3:]:
        ratios = np.divide(columns[name], columns["parcpd"])
        mean = statistics.geometric_mean(ratios)
        print(f"{name} over parcpd: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    if arguments.plot:
        plot(arguments.cases, columns)


if __name__ == "__main__":
    main()
