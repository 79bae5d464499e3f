"""Sparse completion beside SPLATT's, and sparse Poisson fits beside ALTO's.

python -m scripts.benchmarks.completion --splatt PATH --alto PATH COUNTS.tns

SPLATT is that of its branch sc16. Reading is left out of every time, and sorting is in ours only.
"""

import argparse
import re
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import parcpd
from scripts.benchmarks.losses import alto_run, first_to_reach
from scripts.benchmarks.sparse import output
from scripts.reporting import print_table

SHAPE, RANK, OBSERVED, HELD_OUT, NOISE = (400, 400, 400), 10, 640_000, 20_000, 0.1
SEEDS, ALTO_ITERATIONS = range(5), 20
FACTORS = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "signed uniform": lambda rng, shape: rng.random(shape) - 0.5,
}
PEAK = """
import re, sys, parcpd
parcpd.cp(parcpd.load(sys.argv[1]), 10)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def seconds_to(is_reached, listing, seed, **options):
    """Of the first of ever longer fits that reaches it."""
    for sweeps in range(1, 200):
        X, began = parcpd.from_entries(*listing), time.perf_counter()
        result = parcpd.cp(X, RANK, seed=seed, callback=lambda s, n=sweeps: s.sweep >= n, **options)
        if is_reached(result):
            return time.perf_counter() - began
        if not result.stop_reason.startswith("stopped by"):
            break
    return np.inf


def completion_rows(splatt, folder, kind):
    rng = np.random.default_rng(len(SEEDS))  # a fit with the same seed would start at the answer
    planted = parcpd.CPModel(None, [FACTORS[kind](rng, (length, RANK)) for length in SHAPE])
    places = rng.choice(np.prod(SHAPE), OBSERVED, replace=False)
    values = planted.at(indices := np.column_stack(np.unravel_index(places, SHAPE)))
    values += rng.normal(0, deviation := NOISE * values.std(), OBSERVED)
    X = parcpd.from_entries(indices, values, SHAPE, "missing")
    held = rng.integers(SHAPE, size=(HELD_OUT, 3))
    truth = planted.at(held) + rng.normal(0, deviation, HELD_OUT)
    for name, *entries in ("train", indices, values), ("test", held, truth):
        np.savetxt(
            folder / f"{name}.tns", np.column_stack([entries[0] + 1, entries[1]]), "%d %d %d %.9g"
        )
    parcpd.save(folder / "x.tns", X)

    def is_reached(result):
        return np.sqrt(np.mean((result.model.at(held) - truth) ** 2)) <= 1.1 * deviation

    for seed in SEEDS:
        ours = seconds_to(is_reached, (indices, values, SHAPE, "missing"), seed)
        files = folder / "train.tns", folder / "test.tns"
        options = f"-a als -r {RANK} -i 60 --reg=1e-3 --tol=0 --nowrite --seed={seed + 1}".split()
        text, _ = output(splatt, "complete", *files, *options)
        epochs = np.array(re.findall(r"RMSE-vl: *(\S+) +time: *([\d.]+)s", text), float)
        reached = epochs[epochs[:, 0] <= 1.1 * deviation, 1]
        yield f"Completion, {kind} factors", seed, ours, reached[0] if len(reached) else np.inf
    peak = int(output(sys.executable, "-c", PEAK, folder / "x.tns")[0].split()[0])
    print(f"a whole default completion from the file peaks at {peak // 1000} MB")


def poisson_rows(alto, path):
    X = parcpd.load(path)
    runs = [alto_run(alto, path, ALTO_ITERATIONS, RANK, seed + 1) for seed in SEEDS]
    print("ALTO's objectives:", *(objective for _, objective in runs))
    best = min(objective for _, objective in runs)
    best += abs(best) * 1e-7  # it prints seven digits
    for seed in SEEDS:
        limited = partial(alto_run, alto, path, rank=RANK, seed=seed + 1)
        seconds, _ = first_to_reach(best, limited, runs[seed][0])
        reached = []
        began, fresh = time.perf_counter(), parcpd.load(path)
        loading = time.perf_counter() - began
        result = parcpd.cp(fresh, RANK, loss="poisson", seed=seed, callback=reached.append)
        # The objective is a line in the squared loss, which two fits fix.
        first = parcpd.cp(X, RANK, loss="poisson", method="als", max_sweeps=1)
        squares = [fit.history[-1].loss ** 2 for fit in (result, first)]
        limit = np.polyval(np.polyfit([result.objective, first.objective], squares, 1), best)
        ours = next((sweep.seconds for sweep in reached if sweep.loss**2 <= limit), np.inf)
        print(
            f"seed {seed}: {result.objective:.7g} in {result.seconds:.2f} s, after {loading:.2f} s"
        )
        yield "Poisson", seed, ours, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path)
    parser.add_argument("--splatt", required=True)
    parser.add_argument("--alto", required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            *(r for kind in FACTORS for r in completion_rows(arguments.splatt, Path(folder), kind)),
            *poisson_rows(arguments.alto, arguments.counts),
        ]
    table = [(name, seed, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}") for name, seed, a, b in rows]
    print_table(("Problem", "Seed", "parcpd, s", "Peer, s", "Ratio"), table)
