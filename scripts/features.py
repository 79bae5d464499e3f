"""Time every feature beside the best peer or its floor, and list the worst gap first.

    OMP_NUM_THREADS=1 python scripts/features.py [SHAPE:RANK ...]

A ratio is the reference's time over parcpd's, so higher is better. Commands are timed whole,
against starting Python with NumPy and MPI plus the same call from Python.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import tensorly
import tlviz
import zarr
from common import best_seconds, parse_case, print_table
from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals, parafac

import parcpd

CASES = ["37x41x33:10", "211x199x239:10"]


def per_sweep(run, sweeps):
    run(2)
    short, long = (best_seconds(lambda n=n: run(n)) for n in (2, 2 + sweeps))
    return (long - short) / sweeps


def sweeps(array, rank):
    tensor, small = parcpd.distribute(array), array.size < 1e6
    observed = {f: np.random.default_rng(2).random(array.shape) > f for f in (0.001, 0.1, 0.5)}

    def ours(**options):
        options = {"method": "als", "tol": 0} | options
        return per_sweep(
            lambda n: parcpd.cp(tensor, rank, max_sweeps=n, **options), 60 if small else 16
        )

    def theirs(method, **options):
        options |= {"tol": 0, "init": "random", "random_state": 0}
        return per_sweep(lambda n: method(array, rank, n_iter_max=n, **options), 20 if small else 2)

    als = ours()
    yield "ALS sweep", als, "TensorLy", theirs(parafac)
    best = min(theirs(non_negative_parafac), theirs(non_negative_parafac_hals))
    yield "non-negative sweep", ours(nonnegative=True), "TensorLy", best
    for fraction, mask in observed.items():
        yield (
            f"sweep, {fraction:.1%} missing",
            ours(mask=mask),
            "TensorLy",
            theirs(parafac, mask=mask * 1.0),
        )
    metric = parcpd.Mahalanobis([np.linspace(1, 2, n) for n in array.shape])
    for name, method in (
        ("AMDM", "amdm"),
        ("hybrid", "hybrid"),
        ("L-BFGS", "opt"),
        ("Mahalanobis", metric),
    ):
        yield f"{name} sweep", ours(method=method), "ALS sweep", als
    yield "ridge sweep", ours(ridge=1e-3), "ALS sweep", als


def calls(array, rank):
    tensor = parcpd.distribute(array)
    model = parcpd.cp(tensor, rank).model
    pair, factors = model.to_tensorly(), model.factors

    modes = range(array.ndim)
    svd = "symeig_svd" if array.size < 1e6 else "randomized_svd"

    def row(name, ours, peer, theirs):
        return name, best_seconds(ours), peer, best_seconds(theirs)

    def our_mttkrps():
        return [parcpd.mttkrp(tensor, factors, k) for k in modes]

    def their_mttkrps():
        return [tensorly.tenalg.unfolding_dot_khatri_rao(array, pair, k) for k in modes]

    def their_slice_errors():
        fitted = tensorly.cp_to_tensor(pair)
        return [tlviz.outliers.compute_slabwise_sse(fitted, array, mode=k) for k in modes]

    yield row("reconstruction", model.to_array, "TensorLy", partial(tensorly.cp_to_tensor, pair))
    yield row("MTTKRPs", our_mttkrps, "TensorLy", their_mttkrps)
    yield row(
        "gradient", partial(parcpd.gradient, tensor, factors), "TensorLy's MTTKRPs", their_mttkrps
    )
    ours = partial(parcpd.cp, tensor, rank, method="als", init="svd", max_sweeps=0)
    theirs = partial(parafac, array, rank, n_iter_max=0, init="svd", svd=svd)
    yield row("SVD start", ours, "TensorLy", theirs)
    theirs = partial(tlviz.model_evaluation.core_consistency, pair, array)
    yield row("core consistency", partial(parcpd.core_consistency, tensor, model), "TLViz", theirs)
    yield row(
        "slice errors", partial(parcpd.slice_errors, tensor, model), "TLViz", their_slice_errors
    )


def files(array, folder):
    tensor = parcpd.distribute(array)

    def write_hdf5(path):
        with h5py.File(path, "w") as file:
            file["X"] = array

    def read_hdf5(path):
        with h5py.File(path) as file:
            return file["X"][...]

    for suffix, peer, write, read in (
        (".npy", "NumPy", lambda path: np.save(path, array), np.load),
        (".h5", "h5py", write_hdf5, read_hdf5),
        (".mat", "SciPy", lambda path: scipy.io.savemat(path, {"X": array}), scipy.io.loadmat),
        (
            ".zarr",
            "zarr",
            lambda path: zarr.create_array(path, data=array, overwrite=True),
            zarr.load,
        ),
    ):
        ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"

        def write_durably(path=theirs, write=write):
            write(path)
            os.sync()  # parcpd's outputs are on the disk before they get their names

        yield (
            f"write {suffix}",
            best_seconds(partial(parcpd.save, ours, tensor)),
            peer,
            best_seconds(write_durably),
        )
        yield (
            f"read {suffix}",
            best_seconds(partial(parcpd.load, theirs)),
            peer,
            best_seconds(partial(read, theirs)),
        )


def commands(rank, folder):
    def timed(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 2)

    start, path, model = (
        timed("-c", "import numpy, mpi4py.MPI"),
        folder / "ours.npy",
        folder / "m.npz",
    )
    fit = ("fit", path, "-r", rank, "-o", model)
    for name, arguments, call in (
        ("fit", fit, lambda: parcpd.cp(parcpd.load(path), rank).model.save(model)),
        ("reconstruct", ("reconstruct", model, "-o", folder / "y.npy"),
         lambda: parcpd.save(folder / "y.npy", parcpd.reconstruct(parcpd.load_model(model)))),
        ("report", ("report", model, "--data", path, "-o", folder / "r.html"),
         lambda: parcpd.report(parcpd.load_model(model), folder / "r.html", parcpd.load(path))),
    ):  # fmt: skip
        yield (
            f"`parcpd {name}`",
            timed("-m", "parcpd", *arguments),
            "start-up and call",
            start + best_seconds(call, 2),
        )


def workflows(array, rank, folder):
    tensor = parcpd.distribute(array)

    def checkpointed():
        (folder / "c").unlink(missing_ok=True)
        parcpd.cp(tensor, rank, checkpoint=folder / "c")

    fit = best_seconds(lambda: parcpd.cp(tensor, rank))
    yield "fit with a checkpoint", best_seconds(checkpointed), "fit", fit
    ranks = range(rank - 1, rank + 2)
    fits = best_seconds(lambda: [parcpd.cp(tensor, r, n_starts=5) for r in ranks], 1)
    yield (
        "scan of 3 ranks",
        best_seconds(lambda: parcpd.scan_ranks(tensor, ranks), 1),
        "3 fits",
        fits,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = []
    for case in sys.argv[1:] or CASES:
        shape, rank = parse_case(case)
        rng = np.random.default_rng(0)
        array = parcpd.CPModel(None, [rng.random((n, rank)) ** 3 for n in shape]).to_array()
        array += 0.1 * array.std() * rng.random(shape)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            groups = sweeps(array, rank), calls(array, rank), files(array, folder)
            for group in *groups, commands(rank, folder), workflows(array, rank, folder):
                rows += [
                    (theirs / ours, what, case, ours, peer, theirs)
                    for what, ours, peer, theirs in group
                ]
    print_table(
        ["Feature", "Case", "ms", "Reference", "Its ms", "Ratio"],
        [[what, case, f"{ours * 1e3:.4g}", peer, f"{theirs * 1e3:.4g}", f"{ratio:.2f}"]
         for ratio, what, case, ours, peer, theirs in sorted(rows)],
    )  # fmt: skip
