"""References that share no code with parcpd, and ways to run it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import parcpd

WORLD = MPI.COMM_WORLD
ROOT = Path(__file__).parent.parent
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
MPIEXEC = shutil.which("mpiexec", path=PATH)


def gaussian_factors(shape, rank, seed=0, collinearity=0.0):
    rng = np.random.default_rng([seed, 77])
    mix = np.linalg.cholesky((1 - collinearity) * np.eye(rank) + collinearity).T
    return [rng.standard_normal((length, rank)) @ mix for length in shape]


def full(factors, weights=None):
    order = len(factors)
    weights = np.ones(factors[0].shape[1]) if weights is None else weights
    operands = [item for k, factor in enumerate(factors) for item in (factor, [k, order])]
    return np.einsum(weights, [order], *operands, range(order), optimize=("greedy", 10**8))


def low_rank(shape, rank, seed=0, noise=0.0, collinearity=0.0):
    array = np.ascontiguousarray(full(gaussian_factors(shape, rank, seed, collinearity)))
    errors = np.random.default_rng([seed, 78]).standard_normal(shape)
    return array + noise * np.linalg.norm(array) / np.linalg.norm(errors) * errors


def einsum_mttkrp(array, factors, mode):
    order = array.ndim
    operands = [item for k in range(order) if k != mode for item in (factors[k], [k, order])]
    return np.einsum(array, range(order), *operands, [mode, order], optimize=("greedy", 10**8))


def true_error(array, model):
    """Over the entries that are not NaN."""
    weights, factors = model
    seen, scale = ~np.isnan(array), float(np.nanmax(np.abs(array)))
    scaled = array.astype(np.float64) / scale
    return np.linalg.norm((scaled - full(factors, weights / scale))[seen]) / np.linalg.norm(
        scaled[seen]
    )


def distance(a, b):
    """The relative distance between the tensors of two models."""
    return true_error(full(b[1], b[0]), a)


def spread(array, **options):
    """`array` over all processes. Naming the grid keeps even a tiny tensor distributed."""
    from parcpd.base.partition import choose_grid

    options.setdefault("grid", choose_grid(array.shape, WORLD.size))
    return parcpd.distribute(array, **options)


def spread_for_long(array):
    """For fits of many sweeps, which crawl when many processes share a few cores."""
    return spread(array) if WORLD.size <= 3 else parcpd.distribute(array)


def whole(tensor):
    return WORLD.bcast(tensor.gather())


def on_root(work):
    """Do `work` on process 0 while the others wait."""
    return WORLD.bcast(work() if WORLD.rank == 0 else None)


def command(arguments, processes=None):
    """Python with `arguments`, under mpiexec if `processes` is given."""
    launcher = [MPIEXEC, "-n", str(processes)] if processes else []
    return [*launcher, sys.executable, *map(str, arguments)]


def run_python(*arguments, processes=None, cwd=None, env=None, timeout=240):
    return subprocess.run(
        command(arguments, processes),
        cwd=cwd,
        env=os.environ | {"PATH": PATH} | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def run_cli(*arguments, **options):
    return run_python("-m", "parcpd", *arguments, **options)


def assert_refused(done, *words):
    """Exit 2, with one message that holds `words`."""
    assert done.returncode == 2, done.stderr
    assert done.stderr.count("parcpd: error:") == 1, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    for word in words:
        assert word in done.stderr
