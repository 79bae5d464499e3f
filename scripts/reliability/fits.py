"""How often the default method reaches the best known fit, and the planted components.

    python -m scripts.reliability.fits [--seeds 5] [--first-seed 100] [--data FOLDER] [NAME ...]

The best known fit is the best of a start from the planted model, a search at three times the
effort, and ALS from the singular vectors. Components are counted where that fit has them.
--quick takes one seed, and leaves out the long search where there is a planted model.
Under mpiexec, the processes share out the cases. FOLDER adds those of `cases.from_folder`.
"""

import argparse
import math
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from mpi4py import MPI

from scripts.reliability.cases import CASES, from_folder
from scripts.reliability.judging import Known, drawn, fitted, objective, recovers

LEAST_SHARE = 0.99


def judge(name, make, seeds, thorough):
    counts, known, seconds = Counter(runs=len(seeds)), None, 0
    for seed in seeds:
        case = drawn(name, make, seed)
        if known is None or not case.is_measured:
            known = Known.of(case, seed, thorough)
        results = {"auto": fitted(case, seed=seed)}
        results["als"] = fitted(case, seed=seed, method="als", init="svd", max_sweeps=300)
        known = replace(known, objective=min(known.objective, objective(case, results["als"])))
        counts["recoverable"] += known.is_recoverable
        for method, result in results.items():
            counts[method] += known.is_reached_by(case, result)
            counts[f"{method} recovered"] += known.is_recoverable and recovers(case, result)
        seconds += results["auto"].seconds / len(seeds)
    print(f"{name:34} {seconds:5.2f} s  {described(counts)}", flush=True)
    return counts


def described(counts):
    text = f"best fit: auto {counts['auto']}, als {counts['als']} of {counts['runs']}"
    found = f"auto {counts['auto recovered']}, als {counts['als recovered']}"
    return text + (f"; components: {found} of {n}" if (n := counts["recoverable"]) else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only cases whose names hold one of these")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100, help="also draws the tensors")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--quick", action="store_true")
    arguments, world = parser.parse_args(), MPI.COMM_WORLD
    first, quick = arguments.first_seed, arguments.quick
    seeds = range(first, first + (1 if quick else arguments.seeds))
    cases = CASES | (from_folder(arguments.data) if arguments.data else {})
    names = [name for name in cases if any(part in name for part in arguments.names or [""])]
    own = {n: judge(n, cases[n], seeds, not quick) for n in names[world.rank :: world.size]}
    judged = {name: counts for part in world.allgather(own) for name, counts in part.items()}
    total = sum(judged.values(), Counter())
    faint = sum((counts for name, counts in judged.items() if "faint" in name), Counter())
    if world.rank == 0:
        print(f"all cases, {described(total)}\nfaint cases, {described(faint)}")
    allowed = (1 - LEAST_SHARE) * total["runs"]  # under one run, where there is only one seed
    misses_too_many = total["runs"] - total["auto"] > (math.ceil(allowed) if quick else allowed)
    return misses_too_many or faint["auto recovered"] < faint["als recovered"]


if __name__ == "__main__":
    sys.exit(int(main()))
