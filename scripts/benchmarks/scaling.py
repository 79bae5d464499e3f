"""Efficiency from one core to two, time per entry on a tensor ten times larger, and the prediction.

python -m scripts.benchmarks.scaling [efficiency] [size] [prediction]

`size` writes 12 GB files in the temporary folder, and needs 14 GB of memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import parcpd
from parcpd.base.arithmetic import ceil_div
from scripts.benchmarks.sweeps import library_seconds
from scripts.reporting import print_table


def efficiency(case="400x400x400:64"):
    rounds = [
        [library_seconds("parcpd", case, ["mpiexec", "-n", n]) for n in "12"] for _ in range(3)
    ]
    one, two = map(min, zip(*rounds, strict=True))
    print(f"{case}: {one * 1e3:.1f} ms on one core, {two * 1e3:.1f} on two: {one / two / 2:.0%}")


def whole_command(*arguments):
    """Seconds, and the peak bytes of its largest process."""
    began = time.perf_counter()
    job = subprocess.Popen(["mpiexec", "-n", "2", "parcpd", *map(str, arguments), "--quiet"])
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"parcpd {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def size():
    rows = []
    for side in 531, 1145:
        with tempfile.TemporaryDirectory() as name:
            tensor, model, entries = Path(name, "x.npy"), Path(name, "m.npz"), side**3
            shape = f"{side},{side},{side}"
            als = "--method", "als", "--tol", 0, "--max-sweeps", 13
            runs = {
                "generate": whole_command(
                    "generate", tensor, "--shape", shape, "-r", 12, "--noise", 0.01
                ),
                "fit": whole_command("fit", tensor, "-r", 12, "-o", model),
                "fit, 13 ALS sweeps": whole_command("fit", tensor, "-r", 12, "-o", model, *als),
            }
            tensor.unlink()
            runs["reconstruct"] = whole_command("reconstruct", model, "-o", tensor)
            history = parcpd.load_model(model).metadata["history"]
        runs["one ALS sweep"] = (history[-1]["seconds"] - history[0]["seconds"]) / 12, 0
        bound = 1.15 * 8 * side**2 * ceil_div(side, 2) + 250e6
        for what, (seconds, peak) in runs.items():
            memory = f"{peak / bound:.2f}" if peak else ""
            rows.append(
                [
                    what,
                    f"{8e-9 * entries:.1f} GB",
                    f"{seconds:.3g}",
                    f"{1e9 * seconds / entries:.3g}",
                    memory,
                ]
            )
    print_table(["Step", "Tensor", "Seconds", "ns per entry", "Peak over bound"], sorted(rows))


def prediction():
    counts, rows = (8, 64, 512, 4096), []
    for shape, rank in ((4000,) * 3, 32), ((4000,) * 3, 256), ((500,) * 4, 16), ((1000,) * 3, 32):
        plans = [parcpd.plan(shape, rank, count) for count in counts]
        last = plans[-1]
        name, seconds = f"{shape[0]}^{len(shape)}, rank {rank}", last.seconds_per_sweep
        figures = f"{seconds * 1e3:.3g}", f"{last.communication_seconds / seconds:.0%}"
        rows.append([name, *(f"{plan.efficiency:.0%}" for plan in plans), *figures])
    print_table(["Tensor", *counts, "ms per sweep at 4096", "Of that, messages"], rows)


if __name__ == "__main__":
    for part in efficiency, size, prediction:
        if part.__name__ in (sys.argv[1:] or ["efficiency", "prediction"]):
            part()
