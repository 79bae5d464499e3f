"""The default method against ALS on a hard real tensor and on pure noise.

OMP_NUM_THREADS=1 python -m scripts.benchmarks.time_to_error
"""

import numpy as np

import parcpd
from scripts import WATER
from scripts.reporting import print_table

GOAL, SEEDS = 0.0103, range(6)


def seconds_to_goal(method, seed):
    options = {"method": method, "seed": seed, "max_sweeps": 8000}
    result = parcpd.cp(np.load(WATER), 100, callback=lambda s: s.rel_error < GOAL, **options)
    return f"{'' if result.rel_error < GOAL else 'over '}{result.seconds:.2f}"


if __name__ == "__main__":
    rows = [[name, *(seconds_to_goal(name, seed) for seed in SEEDS)] for name in ("als", "auto")]
    print_table([f"Seconds to {GOAL}, by seed", *SEEDS], rows)
    rows = []
    for shape, rank in ((30,) * 3, 5), ((100,) * 3, 10), ((200,) * 3, 10), ((30,) * 4, 8):
        noise = np.random.default_rng(1).standard_normal(shape)
        parcpd.cp(noise, rank, max_sweeps=3)
        results = [parcpd.cp(noise, rank, method=name) for name in ("als", "auto")]
        figures = (f"{result.rel_error:.5f} in {result.seconds:.2f} s" for result in results)
        rows.append([f"{shape[0]}^{len(shape)}, rank {rank}", *figures])
    print_table(["Pure noise", "als", "auto"], rows)
