"""How often the scan finds a planted rank: python -m scripts.reliability.scans [SEEDS]"""

import sys
import time

import numpy as np

import parcpd
from scripts.reliability.planted import mixing_matrix

CUBE = (20, 25, 30)
KINDS = {
    "exact": {"noise": 0},
    "noise 0.1%": {"noise": 0.001},
    "noise 10%": {},
    "noise 50%": {"noise": 0.5},
    "rank 1": {"rank": 1},
    "rank 6": {"rank": 6},
    "order 4": {"shape": (8, 9, 10, 11)},
    "order 4, noise 50%": {"shape": (8, 9, 10, 11), "noise": 0.5},
    "collinearity 0.9, noise 1%": {"collinearity": 0.9, "noise": 0.01},
    "collinearity 0.7, noise 10%": {"collinearity": 0.7},
    "a mode of length 3": {"shape": (3, 30, 40), "noise": 0.05},
    "30% missing": {"missing": 0.3},
    "70% missing": {"missing": 0.7},
    "non-negative": {"nonnegative": True, "noise": 0.05},
    "noise that grows with the signal": {"nonnegative": True, "proportional": True, "noise": 0.05},
}


def finds_rank(
    seed,
    shape=CUBE,
    rank=4,
    noise=0.1,
    collinearity=0.0,
    missing=0.0,
    nonnegative=False,
    proportional=False,
):
    rng = np.random.default_rng([seed, 5])
    mix = mixing_matrix(rank, collinearity)
    draw = rng.random if nonnegative else rng.standard_normal
    array = parcpd.CPModel(None, [draw((length, rank)) @ mix for length in shape]).to_array()
    errors = rng.standard_normal(shape) * (array if proportional else 1)
    array += noise * np.linalg.norm(array) / np.linalg.norm(errors) * errors
    array[rng.random(shape) < missing] = np.nan
    X = parcpd.distribute(array)
    scan = parcpd.scan_ranks(X, range(1, 9), seed=seed, nonnegative=nonnegative)
    return (scan.suggested_rank or 0) - rank, X.layout.group.index


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
    for name, kind in KINDS.items():
        began = time.perf_counter()
        misses, processes = zip(*(finds_rank(seed, **kind) for seed in seeds), strict=True)
        seconds = (time.perf_counter() - began) / len(seeds)
        if processes[0] == 0:
            found = f"{misses.count(0)} of {len(seeds)}"
            print(f"{name:34} {found:8} {seconds:4.1f} s each; off by {list(misses)}", flush=True)
