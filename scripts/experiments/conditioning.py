"""Fit against condition number for ALS, AMDM and the hybrid, on noisy collinear tensors.

[mpiexec -n P] python -m scripts.experiments.conditioning
"""

import numpy as np
from mpi4py import MPI

import parcpd
from scripts.reporting import COLOURS, panels, print_table, save

SHAPE, RANK, SEEDS = (60, 60, 60), 10, 8
SWEEPS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 80, 100)


def trajectory(method, seed):
    tensor, _ = parcpd.synthetic(SHAPE, RANK, noise=0.01, collinearity=0.9, seed=seed)
    results = (parcpd.cp(tensor, RANK, method=method, seed=seed, max_sweeps=n) for n in SWEEPS)
    return [(result.fit, parcpd.condition_number(result.model)) for result in results]


if __name__ == "__main__":
    figure, (fits, conditions, both) = panels(3)
    rows = []
    for method, colour in COLOURS.items():
        runs = np.array([trajectory(method, seed) for seed in range(SEEDS)])
        fit, condition = np.median(runs, axis=0).T
        fits.plot(SWEEPS, fit, ".-", color=colour, label=method)
        conditions.semilogy(SWEEPS, condition, ".-", color=colour)
        both.semilogx(runs[:, -1, 1], runs[:, -1, 0], "o", color=colour, alpha=0.7)
        rows.append([method, f"{fit[-1]:.4f}", f"{condition[-1]:.0f}"])
    fits.set(xlabel="sweep", ylabel="fit", title=f"median of {SEEDS} tensors", ylim=(0.9, 1))
    conditions.set(xlabel="sweep", ylabel="condition number", title=f"median of {SEEDS} tensors")
    both.set(xlabel="condition number", ylabel="fit", title="each tensor after 100 sweeps")
    both.xaxis.set_minor_formatter("")
    fits.legend(loc="lower right")
    if MPI.COMM_WORLD.rank == 0:
        print_table(["Method", "Fit", "Condition number"], rows)
        save(figure, "conditioning")
