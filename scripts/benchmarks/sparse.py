"""Sparse ALS sweeps beside ALTO's and SPLATT's, and the time and memory from the file to a fit.

python -m scripts.benchmarks.sparse --alto PATH --splatt PATH [--ranks 16 32] FILE.tns ...

Run it on one process: each side then has a thread for each core. ALTO must be compiled for the
ranks. The fit to reach is the one at which ALTO stops, and parcpd runs its default method. The
ratio in brackets leaves out the start and end of Python.
"""

import argparse
import json
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import parcpd
from scripts.reporting import print_table

SWEEPS = 6
# The process reports its own peak, since a child's starts from that of its parent.
TO_FIT = """
import json, re, sys, time, warnings
from parcpd import cp, load
warnings.simplefilter("ignore")
began, target = time.perf_counter(), float(sys.argv[3])
result = cp(load(sys.argv[1]), int(sys.argv[2]), callback=lambda s: 1 - s.rel_error >= target)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([result.fit, time.perf_counter() - began, int(peak)]))
"""


def output(*command):
    """What it prints, and its seconds."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return done.stdout + done.stderr, time.perf_counter() - began


def alto_sweep(program, path, rank):
    text, _ = output(
        program, "-l", "als", "-r", rank, "-m", SWEEPS, "-e", 1e-12, "-x", 1, "-i", path
    )
    return np.median([float(t) for t in re.findall(r"MTTKRP\): (\S+) s", text)])


def splatt_sweep(program, path, rank):
    text, _ = output(
        program, "cpd", path, "-r", rank, "-i", SWEEPS, "--csf=all", "--nowrite", "--tol=0"
    )
    return np.median([float(t) for t in re.findall(r"its = +\d+ \((\S+)s\)", text)])


def parcpd_sweep(X, rank):
    history = parcpd.cp(X, rank, method="als", tol=0, max_sweeps=SWEEPS + 2).history
    return np.median(np.diff([record.seconds for record in history]))


def sweep_rows(arguments):
    for path in arguments.files:
        X = parcpd.load(path)
        for rank in arguments.ranks:
            ours, alto = parcpd_sweep(X, rank), alto_sweep(arguments.alto, path, rank)
            splatt = splatt_sweep(arguments.splatt, path, rank) if arguments.splatt else np.inf
            times = (f"{1e3 * seconds:.0f}" for seconds in (ours, alto, splatt))
            yield path.stem, rank, *times, round(min(alto, splatt) / ours, 2)


def solution_rows(arguments):
    rank = arguments.ranks[0]
    for path in arguments.files:
        command = arguments.alto, "-l", "als", "-r", rank, "-m", 1000, "-x", 1, "-i", path
        text, theirs = output("/usr/bin/time", "-f", "peak %M", *command)
        target, their_peak = float(re.findall(r"fit: (\S+)", text)[-1]), text.split()[-1]
        command = sys.executable, "-c", TO_FIT, path, rank, target
        output(*command)  # compiles the kernels, as ALTO has been compiled
        text, ours = output(*command)
        fit, imported, peak = json.loads(text.splitlines()[0])
        ratios = f"{theirs / ours:.1f} ({theirs / imported:.1f})"
        ratios = ratios if fit >= target else f"ended at {fit:.5f}"
        peaks = (int(size) // 1000 for size in (peak, their_peak))
        yield path.stem, f"{target:.5f}", f"{ours:.2f}", f"{theirs:.2f}", ratios, *peaks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--alto", required=True)
    parser.add_argument("--splatt")
    parser.add_argument("--ranks", nargs="+", type=int, default=[16, 32])
    parser.add_argument("--only", choices=["sweeps", "solution"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", parcpd.FitWarning)
    if arguments.only != "solution":
        rows = list(sweep_rows(arguments))
        print_table(("Tensor", "Rank", "parcpd, ms", "ALTO", "SPLATT", "Ratio"), rows)
        print(f"geometric mean {np.exp(np.mean(np.log([row[-1] for row in rows]))):.2f}")
    if arguments.only != "sweeps":
        header = "Tensor", "Fit", "parcpd, s", "ALTO, s", "Ratio", "parcpd, MB", "ALTO, MB"
        print_table(header, solution_rows(arguments))
