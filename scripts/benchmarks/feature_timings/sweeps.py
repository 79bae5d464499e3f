"""One sweep of each method and option."""

import numpy as np
from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals, parafac

import parcpd
from scripts.benchmarks.feature_timings import seconds


def per_sweep(run, sweeps):
    short, long = (seconds(lambda n=n: run(n)) for n in (1, 1 + sweeps))
    return (long - short) / sweeps


def timings(array, rank, folder):
    tensor, small = parcpd.distribute(array), array.size < 1e6

    def ours(tensor=tensor, **options):
        options = {"method": "als", "tol": 0} | options
        return per_sweep(
            lambda n: parcpd.cp(tensor, rank, max_sweeps=n + 1, **options), 60 if small else 12
        )

    def theirs(method, array=array, **options):
        options = {"tol": 0, "init": "random", "random_state": 0} | options
        if small:
            return per_sweep(lambda n: method(array, rank, n_iter_max=n, **options), 20)
        # Its start takes no time beside these sweeps, whose noise would swamp a difference.
        return seconds(lambda: method(array, rank, n_iter_max=3, **options)) / 3

    als, single = ours(), array.astype(np.float32)
    yield "ALS sweep", als, "TensorLy", theirs(parafac)
    yield "float32 sweep", ours(parcpd.distribute(single)), "TensorLy", theirs(parafac, single)
    yield "Ridge sweep", ours(ridge=1e-3), "TensorLy", theirs(parafac, l2_reg=1e-3)
    best = min(theirs(non_negative_parafac), theirs(non_negative_parafac_hals))
    yield "Non-negative sweep", ours(nonnegative=True), "TensorLy", best
    fixed = {"fixed_modes": [1], "init": parcpd.cp(tensor, rank, max_sweeps=0).model.to_tensorly()}
    yield "Sweep with a fixed mode", ours(**fixed), "TensorLy", theirs(parafac, **fixed)
    for percent in 0.1, 10, 50:
        mask = np.random.default_rng(2).random(array.shape, np.float32) > percent / 100
        peer = theirs(parafac, mask=mask * 1.0)
        yield f"Sweep, {percent}% missing", ours(mask=mask), "TensorLy", peer
    metric = parcpd.Mahalanobis([np.linspace(1, 2, n) for n in array.shape])
    methods = {"AMDM": "amdm", "Hybrid": "hybrid", "L-BFGS": "opt", "Mahalanobis": metric}
    for name, method in methods.items():
        yield f"{name} sweep", ours(method=method), "ALS sweep", als
