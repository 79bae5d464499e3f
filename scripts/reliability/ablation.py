"""Whether each threshold of the search earns its place.

    python -m scripts.reliability.ablation [--seeds 4] [THRESHOLD ...]

Each is set to a value that turns it off, and its case must get worse: a higher error, larger
components, fewer planted ones, or more time. Under mpiexec, the processes share out the thresholds.
"""

import argparse
import functools
import math
import sys
from unittest.mock import patch

import numpy as np
from mpi4py import MPI

from parcpd.search.policy import POLICY
from scripts.reliability.cases import CASES
from scripts.reliability.judging import EXACT, drawn, fitted, objective, recovers

NEVER = math.inf
# Each threshold's off value, and the case that needs it.
ABLATIONS = {
    "same_error": (0, "noise 10%"),
    "most_starts": (NEVER, "rank too high"),
    "agreeing": (NEVER, "noise 10%"),
    "tensor_sweeps": (10**6, "large smooth"),
    "rugged": (NEVER, "large non-negative, signed data"),
    "rugged_work": (1, "large non-negative, signed data"),
    "guide_effort": (10, "counts"),
    "guided_work": (0.1, "sparse counts, rank too low"),
    "small_work": (0, "water, rank 40"),
    "small_entries": (NEVER, "large smooth"),
    "shortest_anneal": (1, "large smooth"),
    "longest_anneal": (10_000, "no best model"),
    "longest_screen": (10**6, "exact collinear 0.99"),
    "patience": (10**4, "large smooth"),
    "annealing_reach": (1, "water, rank 40"),
    "strong_bound": (2e-4, "large smooth"),
    "mild_bound": (0.2, "four decades"),
    "bound": (1e-12, "no best model"),
    "weaker_bound": (2e-4 * 0.999, "no best model, little noise"),
    "bound_cost": (NEVER, "no best model, little noise"),
    "cancelling_size": (NEVER, "no best model"),
    "annealed_gain": (-1, "noise 10%"),
    "screening_gain": (-1, "rank too high"),
    "little_gain": (-1, "large smooth"),
    "diverging_gain": (-1, "no best model, little noise"),
    "settled_gain": (0, "collinear 0.99, noise 0.1%"),
    "collapsed_gain": (0, "large, noise 30%"),
    "exact_slack": (0, "large exact"),
    "cheaper": (NEVER, "large exact"),
    "noise_margin": (0, "large faint"),
    "idle_margin": (0, "large faint"),
    "clipping_margin": (NEVER, "large non-negative, signed data"),
    "draft_sweeps": (1, "large, narrow peaks, 5% missing"),
    "most_imputations": (0, "large, narrow peaks, 5% missing"),
    "stale": (NEVER, "large, 50% missing"),
    "rough": (NEVER, "large, narrow peaks, 5% missing"),
    "narrow_entries": (0, "large, narrow peaks, 5% missing"),
    "vetted_rank": (NEVER, "large, 40 narrow peaks, 5% missing"),
    "supported": (0, "large, a rim of scatter"),
}
# By what factor each measure must grow to count as worse.
WORSE = {"error": 1.0005, "size": 1.5, "components lost": 1.01, "time": 1.25}


def measures(name, seeds):
    """The geometric mean of each."""
    rows = []
    for seed in range(seeds):
        case = drawn(name, CASES[name], seed)
        result = fitted(case, seed=seed)
        size = max(1, np.linalg.norm(result.model.weights) / np.nansum(case.array**2) ** 0.5)
        error = max(objective(case, result), EXACT)
        rows.append([error, size, 2 - recovers(case, result), result.seconds])
    return np.exp(np.log(rows).mean(axis=0))


@functools.cache
def by_default(name, seeds):
    measures(name, 1)  # compiles the kernels
    return measures(name, seeds)


def is_needed(threshold, seeds):
    off, name = ABLATIONS[threshold]
    usual = by_default(name, seeds)
    with patch.dict(vars(POLICY), {threshold: off}):
        ratios = dict(zip(WORSE, measures(name, seeds) / usual, strict=True))
    worse = [f"{what} x{ratio:.4g}" for what, ratio in ratios.items() if ratio >= WORSE[what]]
    print(f"{threshold:24} {name:34} {', '.join(worse) or 'NO WORSE'}", flush=True)
    return bool(worse)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("thresholds", nargs="*", default=list(vars(POLICY)))
    parser.add_argument("--seeds", type=int, default=4)
    arguments, world = parser.parse_args(), MPI.COMM_WORLD
    own = arguments.thresholds[world.rank :: world.size]
    return world.allreduce(sum(not is_needed(threshold, arguments.seeds) for threshold in own))


if __name__ == "__main__":
    sys.exit(int(main() > 0))
