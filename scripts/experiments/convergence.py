"""Exact recovery by AMDM and ALS on 100x100x100 tensors, at rank 20 and at rank 200.

[mpiexec -n P] python -m scripts.experiments.convergence
"""

import numpy as np
from mpi4py import MPI

import parcpd
from scripts.reporting import COLOURS, panels, save

SIDE, SEEDS, SWEEPS = 100, 5, 60


def uniform(rank, seed):
    rng = np.random.default_rng([seed, 1000])
    return parcpd.reconstruct((None, [rng.random((SIDE, rank)) for _ in range(3)]))


def collinear(rank, seed):
    return parcpd.synthetic((SIDE,) * 3, rank, collinearity=0.9, seed=seed)[0]


if __name__ == "__main__":
    figure, axes = panels(3)
    for axis, (make, rank) in zip(
        axes, [(uniform, 20), (collinear, 20), (uniform, 200)], strict=True
    ):
        for label, method, style in (
            ("ALS", "als", {"color": COLOURS["als"]}),
            ("AMDM, as published", parcpd.Hybrid(rank), {"color": "#cc79a7"}),
            ("AMDM, damped", "amdm", {"color": COLOURS["amdm"]}),
        ):
            reached = []
            for seed in range(SEEDS):
                result = parcpd.cp(
                    make(rank, seed), rank, method=method, seed=seed, max_sweeps=SWEEPS
                )
                errors = [record.rel_error for record in result.history]
                name = None if seed else label
                axis.semilogy(range(1, len(errors) + 1), errors, lw=1.2, label=name, **style)
                reached.append(next((r.sweep for r in result.history if r.rel_error < 1e-10), None))
            if MPI.COMM_WORLD.rank == 0:
                print(f"{make.__name__}, rank {rank}, {label}: sweeps to 1e-10 {reached}")
        axis.set(title=f"{make.__name__} factors, rank {rank}", xlabel="sweep", ylim=(1e-16, 1e2))
    axes[0].set_ylabel("relative error")
    axes[0].legend(loc="lower right")
    if MPI.COMM_WORLD.rank == 0:
        save(figure, "convergence")
