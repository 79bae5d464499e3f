"""What opens every public call: the same arguments on all processes, and threads kept apart."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import threadpoolctl
from support import WORLD, gaussian_factors, low_rank, on_root, run_python, spread

import parcpd
from parcpd import InputError

SHAPE = (6, 5, 4)
ARRAY = low_rank(SHAPE, 2, noise=0.1)
MODEL, OTHER_MODEL = ((None, gaussian_factors(SHAPE, 2, seed)) for seed in (0, 1))
NOT_COLLECTIVE = {
    "align",
    "condition_number",
    "factor_match_score",
    "leverage",
    "load_model",
    "plan",
    "plot",
}
# Only the root's array counts, and another communicator makes it another call.
MAY_DIFFER = {"array", "comm", "indices", "table", "values"}
several = pytest.mark.skipif(WORLD.size == 1, reason="needs processes that can disagree")


def calls():
    names = (name for name in parcpd.__all__ if name not in NOT_COLLECTIVE)
    return [name for name in names if inspect.isfunction(getattr(parcpd, name))]


@several
@pytest.mark.parametrize("name", calls())
def test_each_argument_that_differs_on_one_process_is_refused(folder, name):
    on_root(lambda: np.save(folder / "x.npy", ARRAY))
    usual = {
        "X": spread(ARRAY), "array": ARRAY, "block": lambda box: ARRAY[box], "factors": MODEL,
        "mode": 0, "model": MODEL, "path": folder / "x.npy", "rank": 2, "ranks": [1, 2],
        "shape": SHAPE, "indices": [[0, 0, 0]], "values": [1.0],
        "table": None, "modes": ["i", "j"],
    }  # fmt: skip
    other = {
        "X": spread(-ARRAY), "block": None, "callback": print, "checkpoint": folder / "c",
        "checkpoint_every": 7, "collinearity": 0.5, "device": "gpu", "dtype": "float32",
        "effort": 2, "constraints": {0: "unimodal"}, "loss": "huber", "entry_weights": ARRAY**2,
        "factors": OTHER_MODEL, "fixed_modes": [1], "format": "npy", "grid": (1, WORLD.size, 1),
        "index_base": 1, "init": "svd", "mask": ARRAY > 0, "max_seconds": 9, "max_sweeps": 3,
        "method": "als", "mode": 1, "model": OTHER_MODEL, "n_starts": 2, "noise": 0.5,
        "nonnegative": True, "order": "C", "path": folder / "y.npy", "progress": True, "rank": 1,
        "ranks": [1], "ridge": 0.1, "root": 1, "seed": 1, "select": "1:", "shape": (6, 5, 3),
        "center": 0, "nonzeros": 5, "storage": "sparse", "unlisted": "missing",
        "color_by": "group", "n": 3, "gather": False,
        "count": True, "concat": 0, "sheet": "a", "bands": [(0, 1, 2)],
        "modes": ["j", "i"], "missing_values": "-",
        "scale": 1, "exclude": {0: [1]}, "tol": 1e-3, "variable": "X",
    }  # fmt: skip
    call = getattr(parcpd, name)
    parameters = inspect.signature(call).parameters
    needed = [key for key, p in parameters.items() if p.default is p.empty or key == "X"]
    for varied in sorted(parameters.keys() - MAY_DIFFER):
        arguments = {key: usual[key] for key in needed}
        if WORLD.rank == WORLD.size - 1:
            arguments[varied] = other[varied]
        with pytest.raises(InputError, match=f"every process must pass the same {varied}"):
            call(**arguments)


@several
def test_a_misspelt_option_or_another_call_on_one_process_is_refused():
    X = spread(ARRAY)
    with pytest.raises(InputError, match="no option 'sed'"):
        parcpd.cp(X, 2, **({"sed": 1} if WORLD.rank == 1 else {}))
    with pytest.raises(InputError, match="another call"):
        parcpd.gradient(X, MODEL) if WORLD.rank == 1 else parcpd.cp(X, 2)


@several
def test_one_value_in_other_types_is_the_same():
    odd = WORLD.rank % 2
    options = {"ridge": 1.0 if odd else 1, "nonnegative": (0,) if odd else [0], "max_sweeps": 1}
    assert parcpd.cp(spread(ARRAY), np.int64(2) if odd else 2, **options).sweeps == 1


@several
def test_a_pool_of_threads_is_refused_on_several_processes():
    X = spread(ARRAY)
    with ThreadPoolExecutor(2) as pool, pytest.raises(InputError, match="pool of threads"):
        list(pool.map(lambda rank: parcpd.cp(X, rank), (1, 2)))


@pytest.mark.serial
@pytest.mark.parametrize("missing", [0.1, 0.3])
def test_threads_share_a_tensor_that_is_never_written(engine, missing):
    array = low_rank((20, 19, 18), 3, noise=0.1)
    mask = np.random.default_rng(0).random(array.shape) > missing
    X, in_step = parcpd.distribute(array), Barrier(2)

    def fit(rank, wait=lambda: None):
        def callback(record):
            wait()
            np.testing.assert_array_equal(X.block, array)

        options = {"method": "als", "tol": 0, "max_sweeps": 5, "callback": callback}
        return parcpd.cp(X, rank, mask=mask, **options).rel_error

    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(fit, (2, 3), [lambda: in_step.wait(30)] * 2))
        assert threadpoolctl.threadpool_info() == before
    assert together == [fit(2), fit(3)]


@pytest.mark.serial
@pytest.mark.parametrize(
    "script",
    [
        "parcpd.cp(X, 2, callback=lambda sweep: X.slices[0].start and sys.exit('giving up'))",
        "X.slices[0].start and sys.exit('giving up'); parcpd.cp(X, 2)",
    ],
)
def test_an_exit_on_one_process_ends_the_job(script):
    opening = "import sys, parcpd; X, _ = parcpd.synthetic((9, 8, 7), 2, grid=(2, 1, 1)); "
    done = run_python("-c", opening + script, processes=2, timeout=60)
    assert done.returncode != 0
    assert "giving up" in done.stderr
