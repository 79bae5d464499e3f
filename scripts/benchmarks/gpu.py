"""ALS sweeps on a GPU beside TensorLy's and the card's limits, and auto on an exact tensor.

python -m scripts.benchmarks.gpu [SHAPE:RANK ...]

TensorLy runs on each of CuPy, PyTorch and JAX that is installed, with both of its tensor algebras.
"""

import argparse
import importlib.util
import os
from itertools import product

import cupy
import numpy as np

import parcpd
from parcpd.kernels.dense.passes import plan_passes
from parcpd.kernels.gpu import cuda
from scripts.benchmarks.timing import best_seconds, parse_case, seconds_of
from scripts.reporting import print_table

CASES = ["1000x1000x1000:10", "1000x1000x1000:32", "1000x1000x1000:128", "180x180x180x180:16"]
BACK_ENDS = {"cupy": "cupy", "pytorch": "torch", "jax": "jax.numpy"}
os.environ |= {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}


def limits():
    """Bytes a second in a copy, and float64 operations a second in a large matrix product."""
    source = cupy.random.default_rng(0).random((8192, 8192 * 4))
    target, square = cupy.empty_like(source), source[:, :8192].copy()
    copying = best_seconds(lambda: (cupy.copyto(target, source), cuda.wait()), 10)
    multiplying = best_seconds(lambda: (square @ square, cuda.wait()), 5)
    return 2 * source.nbytes / copying, 2 * 8192**3 / multiplying


def per_sweep(fit, extra):
    """The difference between a long and a short fit leaves out what both do once."""
    fit(2)
    short, long = (best_seconds(lambda n=n: fit(n)) for n in (2, 2 + extra))
    return (long - short) / extra


def parcpd_seconds(array, rank):
    X = parcpd.from_function(array.shape, array.__getitem__, device="gpu")
    return per_sweep(lambda n: parcpd.cp(X, rank, method="als", tol=0, max_sweeps=n), 36)


def tensorly_seconds(array, rank, back_end, algebra):
    import tensorly
    from tensorly.decomposition import parafac

    library = importlib.import_module(BACK_ENDS[back_end])
    tensorly.set_backend(back_end)
    tensorly.tenalg.set_backend(algebra)
    tensor = library.from_dlpack(array)

    def fit(sweeps):
        _, factors = parafac(tensor, rank, n_iter_max=sweeps, tol=0, init="random")
        return tensorly.to_numpy(factors[-1])  # waits for the GPU

    seconds = per_sweep(fit, 4)
    cupy.get_default_memory_pool().free_all_blocks()
    if back_end == "pytorch":
        library.cuda.empty_cache()
    return seconds


def passes_per_sweep(shape, rank):
    passes, updates, count = plan_passes(shape, False, 8, rank, True, True), 0, 0
    while updates < 120 * len(shape):
        updates, count = updates + len(passes[updates % len(shape)].kept), count + 1
    return count * len(shape) / updates


def sweep_row(case, bandwidth, rate):
    shape, rank = parse_case(case)
    array = cupy.random.default_rng(1).random(shape)
    ours, theirs = parcpd_seconds(array, rank), {}
    present = [name for name, module in BACK_ENDS.items() if installed(module)]
    for peer in product(present, ["core", "einsum"]):
        try:
            theirs[peer] = tensorly_seconds(array, rank, *peer)
        except (MemoryError, RuntimeError) as error:
            print(f"{case}: TensorLy on {peer} failed: {str(error)[:100]}")
    print(case, {" ".join(peer): f"{1e3 * seconds:.1f} ms" for peer, seconds in theirs.items()})
    best = min(theirs, key=theirs.get)
    one_pass = max(array.nbytes / bandwidth, 2 * array.size * rank / rate)
    shares = (f"{n * one_pass / ours:.0%}" for n in (2, passes_per_sweep(shape, rank)))
    peer = f"{1e3 * theirs[best]:.1f} ({', '.join(best)})"
    return case, f"{1e3 * ours:.2f}", peer, f"{theirs[best] / ours:.1f}", *shares


def installed(module):
    return importlib.util.find_spec(module.partition(".")[0]) is not None


def time_auto(case):
    shape, rank = parse_case(case)
    rng = np.random.default_rng(5)
    X = parcpd.reconstruct((None, [rng.standard_normal((n, rank)) for n in shape]), device="gpu")
    for seed in range(3):
        results = []
        seconds = seconds_of(lambda s=seed, r=results: r.append(parcpd.cp(X, rank, seed=s)))
        print(f"auto on {case}, seed {seed}: error {results[0].rel_error:.1e} in {seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="SHAPE:RANK")
    parser.add_argument("--auto", default="1500x1500x1500:50", metavar="SHAPE:RANK")
    arguments = parser.parse_args()
    time_auto(arguments.auto)  # first, so that it pays for whatever must be loaded or compiled
    cupy.get_default_memory_pool().free_all_blocks()
    bandwidth, rate = limits()
    print(f"{cuda.card_name()}: {bandwidth / 1e12:.2f} TB/s, {rate / 1e12:.1f} Tflop/s")
    header = "Case", "parcpd, ms", "TensorLy, ms", "Ratio", "Of two passes", "Of the passes made"
    print_table(header, [sweep_row(case, bandwidth, rate) for case in arguments.cases])
