"""How often 95% intervals hold the planted loadings: python -m scripts.reliability.intervals"""

import numpy as np

import parcpd
from scripts.reliability.cases import planted, skewed

SEEDS = 12
KINDS = {
    "20 samples, Gaussian": lambda rng: planted(rng, (20, 15, 12), 3, 0, 0.1),
    "12 samples, Gaussian": lambda rng: planted(rng, (12, 20, 20), 2, 0, 0.1),
    "60 samples, collinear": lambda rng: planted(rng, (60, 12, 10), 3, 0.5, 0.2),
    "30 samples, uniform": lambda rng: planted(rng, (30, 20, 10), 2, None, 0.3),
    "40 samples, non-negative": lambda rng: skewed(rng, (40, 15, 12), 3, 0.1),
}


def coverage(case):
    result = parcpd.cp(case.array, case.rank, **case.options)
    truth = [A / np.linalg.norm(A, axis=0) for A in parcpd.align(case.planted, result).factors]
    for resample in parcpd.bootstrap, parcpd.jackknife:
        refits = resample(case.array, result)
        low, high = np.hstack([refits.interval(mode) for mode in (1, 2)])
        yield np.mean((low <= np.vstack(truth[1:])) & (np.vstack(truth[1:]) <= high))


if __name__ == "__main__":
    for name, make in KINDS.items():
        shares = [list(coverage(make(np.random.default_rng([seed, 9])))) for seed in range(SEEDS)]
        print("{:26} bootstrap {:.1%}, jackknife {:.1%}".format(name, *np.mean(shares, axis=0)))
