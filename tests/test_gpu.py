"""Fits on a GPU against those on the CPU. Without a card they run on a stand-in for CuPy."""

import json
import sys
from itertools import product

import numpy as np
import pytest
import simulated_gpu
from support import (
    WORLD,
    assert_refused,
    distance,
    einsum_mttkrp,
    full,
    gaussian_factors,
    low_rank,
    on_root,
    run_cli,
    spread,
    true_error,
    whole,
)

import parcpd
from parcpd import InputError
from parcpd.base import devices
from parcpd.cli import main
from parcpd.data import blocks
from parcpd.kernels.gpu import cuda, launches

try:
    HAS_CARD = bool(cuda.use_card(None))
except InputError:
    HAS_CARD = False

needs_card = pytest.mark.skipif(not HAS_CARD, reason="there is no GPU")
pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
TEN_SWEEPS = {"tol": 0, "max_sweeps": 10}


@pytest.fixture(autouse=True)
def card(monkeypatch):
    if not HAS_CARD:
        simulated_gpu.install(monkeypatch)


@pytest.fixture
def small_pieces(monkeypatch):
    """So that small tensors take the paths of large ones."""
    monkeypatch.setattr(devices, "GPU_PIECE_SCALE", 1)
    monkeypatch.setattr(blocks, "WHOLE_COPY_BYTES", 0)
    monkeypatch.setattr(launches, "LEAST_KEPT", 0)
    for name in "kernels.dense.imputation", "kernels.gpu.gpu_model":
        monkeypatch.setattr(f"parcpd.{name}.TILE_ENTRIES", 4096)
    monkeypatch.setattr("parcpd.kernels.dense.multiply.SLAB_BYTES", 4096)


def with_gaps(array, share):
    return np.where(np.random.default_rng(3).random(array.shape) < share, np.nan, array)


def both(array, rank, **options):
    return [parcpd.cp(spread(array, device=name), rank, **options) for name in ("cpu", "gpu")]


def assert_same(array, on_cpu, on_gpu, tolerance=1e-8):
    assert distance(on_cpu.model, on_gpu.model) < tolerance
    assert on_gpu.rel_error == pytest.approx(true_error(array, on_gpu.model), rel=1e-7, abs=1e-13)
    assert on_gpu.model.metadata["device"] == "gpu"


@pytest.mark.parametrize("method", ["als", "amdm", "hybrid", "opt"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((31, 17), "C"), ((23, 19, 11), "F"), ((9, 7, 8, 5), "C"), ((7, 6, 8, 5, 6), "F")],
)
def test_ten_sweeps_give_the_model_of_the_cpu(method, shape, order):
    array = np.asarray(low_rank(shape, 3, noise=0.05), order=order)
    on_cpu, on_gpu = both(array, 3, method=method, **TEN_SWEEPS)
    assert_same(array, on_cpu, on_gpu)
    errors = [[record.rel_error for record in fit.history] for fit in (on_cpu, on_gpu)]
    np.testing.assert_allclose(*errors, rtol=1e-6)


@needs_card
@pytest.mark.parametrize("method", ["als", "amdm"])
@pytest.mark.parametrize(
    ("shape", "rank"), [((301, 283, 257), 10), ((290, 283, 277), 40), ((61, 53, 47, 43), 16)]
)
def test_ten_sweeps_of_a_large_tensor_give_the_model_of_the_cpu(method, shape, rank):
    array = low_rank(shape, rank, noise=0.05)
    assert_same(array, *both(array, rank, method=method, **TEN_SWEEPS))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("missing", [0, 0.1, 0.4])
@pytest.mark.parametrize(
    "options",
    [{}, {"nonnegative": [0, 2]}, {"ridge": 0.1}, {"init": "svd"}, {"method": "amdm"}],
    ids=str,
)
def test_options_and_gaps_give_the_model_of_the_cpu(small_pieces, order, missing, options):
    array = np.asarray(
        with_gaps(np.abs(low_rank((27, 22, 19), 2, noise=0.1)), missing), order=order
    )
    assert_same(array, *both(array, 2, **{"method": "als", **TEN_SWEEPS, **options}))


@pytest.mark.parametrize(
    ("missing", "nonnegative", "dtype"),
    [(0, False, "f8"), (0, True, "f4"), (0.1, False, "f4"), (0.3, True, "f8")],
)
def test_auto_finds_the_planted_model(eager_compression, small_pieces, missing, nonnegative, dtype):
    factors = [np.abs(A) for A in gaussian_factors((41, 37, 33), 3)]
    array = with_gaps(full(factors), missing).astype(dtype)
    result = parcpd.cp(spread(array, device="gpu"), 3, nonnegative=nonnegative)
    assert result.history[0].phase == "core"
    assert true_error(array, result.model) < (1e-10 if dtype == "f8" else 1e-6)
    assert parcpd.factor_match_score(result.model, (None, factors)) > 0.9999


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_auto_searches_in_float32_and_reports_the_true_error(policy, dtype):
    policy(cheaper=np.inf)
    array = low_rank((90, 80, 75), 4, noise=0.1).astype(dtype)
    assert_same(array, *both(array, 4, n_starts=2), tolerance=1e-4)


def test_a_mask_hides_entries_on_the_gpu():
    array = low_rank((12, 11, 10), 2, noise=0.1)
    mask = np.random.default_rng(0).random(array.shape) > 0.2
    spoilt = spread(np.where(mask, array, np.inf), device="gpu")
    expected = parcpd.cp(spread(array), 2, mask=mask, method="als", **TEN_SWEEPS)
    for given in mask, spread(mask), spread(mask, device="gpu"):
        result = parcpd.cp(spoilt, 2, mask=given, method="als", **TEN_SWEEPS)
        assert_same(np.where(mask, array, np.nan), expected, result)
        assert result.missing == expected.missing
    with pytest.raises(InputError, match="infinite entry at index"):
        parcpd.cp(spoilt, 2)


@pytest.mark.parametrize("route", [("cpu", "gpu"), ("gpu", "cpu")])
@pytest.mark.parametrize(("method", "missing"), [("als", 0), ("amdm", 0), ("auto", 0.1)])
def test_a_checkpoint_moves_between_devices(folder, route, method, missing):
    array = with_gaps(low_rank((14, 12, 11), 3, noise=0.1), missing)
    options = {"method": method, "checkpoint": folder / "c", **TEN_SWEEPS}
    first, second = (spread(array, device=name) for name in route)
    parcpd.cp(first, 3, callback=lambda record: record.sweep == 4, **options)
    seen = []
    resumed = parcpd.cp(second, 3, callback=seen.append, **options)
    assert [record.sweep for record in seen] == list(range(5, 11))
    assert distance(parcpd.cp(first, 3, method=method, **TEN_SWEEPS).model, resumed.model) < 1e-8


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_constructor_makes_the_same_tensor_on_the_gpu(folder, small_pieces, dtype):
    X, model = parcpd.synthetic((31, 17, 13), 2, dtype=dtype)
    array, where = whole(X), {"device": "gpu", "dtype": dtype}
    on_root(lambda: np.save(folder / "x.npy", np.asfortranarray(array)))
    for made in (
        parcpd.synthetic(X.shape, 2, **where)[0],
        parcpd.reconstruct(model, **where),
        parcpd.distribute(array, **where),
        parcpd.from_function(X.shape, array.__getitem__, **where),
        parcpd.from_function(X.shape, lambda box: cuda.cupy().asarray(array[box]), **where),
        parcpd.load(folder / "x.npy", **where),
    ):
        assert (made.device, made.dtype, devices.on_gpu(made.block)) == ("gpu", dtype, True)
        np.testing.assert_allclose(whole(made), array, atol=100 * np.finfo(dtype).eps)
        parcpd.save(folder / "y.npy", made)
        np.testing.assert_array_equal(np.load(folder / "y.npy"), whole(made))


def test_a_cupy_array_is_fitted_where_it_is():
    array = low_rank((12, 11, 10), 2, noise=0.1)
    fits = [
        parcpd.cp(X, 2, method="als", **TEN_SWEEPS) for X in (array, cuda.cupy().asarray(array))
    ]
    assert_same(array, *fits)


def test_operations_and_diagnostics_agree_with_the_cpu():
    array, factors = low_rank((12, 11, 10), 2, noise=0.1), gaussian_factors((12, 11, 10), 2)
    on_cpu, on_gpu = spread(array), spread(array, device="gpu")
    for mode in range(3):
        expected = einsum_mttkrp(array, factors, mode)
        np.testing.assert_allclose(parcpd.mttkrp(on_gpu, factors, mode), expected)
    for call in (
        lambda X: np.concatenate(parcpd.gradient(X, factors)[1]),
        lambda X: parcpd.core_consistency(X, (None, factors)),
        lambda X: parcpd.singular_vectors(X)[0],
        lambda X: [row["held_out_error"] for row in parcpd.scan_ranks(X, [1, 2], n_starts=1)],
    ):
        np.testing.assert_allclose(call(on_gpu), call(on_cpu), rtol=1e-5)


def test_processes_with_no_entries_take_part():
    array = with_gaps(low_rank((1, 9, 8), 1, noise=0.1), 0.1)
    X = parcpd.distribute(array, grid=(WORLD.size, 1, 1), device="gpu")
    options = {"method": "als", **TEN_SWEEPS}
    assert_same(array, parcpd.cp(array, 1, **options), parcpd.cp(X, 1, **options))


def test_the_command_fits_on_the_gpu(folder, capsys):
    x, model, fitted = (str(folder / name) for name in ("x.npy", "m.npz", "f.npy"))
    common = ["--device", "gpu", "-q"]
    assert main(["generate", x, "--shape", "12,11,10", "-r", "2", *common]) == 0
    assert main(["fit", x, "-r", "2", "-o", model, "--json", "--profile", *common]) == 0
    assert on_root(lambda: json.loads(capsys.readouterr().out)["device"]) == "gpu"
    assert main(["reconstruct", model, "-o", fitted, *common]) == 0
    np.testing.assert_allclose(np.load(fitted), np.load(x), atol=1e-9)


def test_what_a_gpu_cannot_do_is_refused():
    X = spread(low_rank((6, 5, 4), 2), device="gpu")
    with pytest.raises(InputError, match="Mahalanobis metric is not supported on a GPU"):
        parcpd.cp(X, 2, method=parcpd.Mahalanobis([np.eye(n) for n in X.shape]))
    with pytest.raises(InputError, match="give device= to load"):
        parcpd.cp(X, 2, device="gpu")
    with pytest.raises(InputError, match="device must be 'cpu' or 'gpu'; got 'cuda'"):
        parcpd.synthetic((3, 3), 1, device="cuda")
    with pytest.raises(InputError, match=r"8 TB\) needs .* of GPU memory"):
        parcpd.synthetic((10**4,) * 3, 1, device="gpu")


def test_a_fit_with_no_room_on_the_gpu_is_refused(monkeypatch):
    X = spread(low_rank((6, 5, 4), 2), device="gpu")
    monkeypatch.setattr(cuda, "free_bytes", lambda: (0, 0))
    with pytest.raises(InputError, match=r"a fit of rank 2 needs .* of GPU memory"):
        parcpd.cp(X, 2)


@pytest.mark.parametrize("cause", ["needs CuPy", "no GPU can be used"])
def test_one_process_without_a_gpu_ends_the_call_on_all(monkeypatch, cause):
    if WORLD.rank == WORLD.size - 1:
        simulated_gpu.install(monkeypatch, cards=0)
        if "CuPy" in cause:
            monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=cause):
        parcpd.distribute(np.ones((4, 3)), device="gpu")


def test_processes_take_the_cards_in_turn(monkeypatch):
    chosen = simulated_gpu.install(monkeypatch, cards=2)
    parcpd.distribute(np.ones((4, 3)), device="gpu")
    assert chosen == ([WORLD.rank % 2] if WORLD.size > 1 else [])


@pytest.mark.serial
@pytest.mark.parametrize("processes", [None, 2])
def test_the_command_never_falls_back_to_the_cpu(folder, processes):
    np.save(folder / "x.npy", np.ones((4, 3, 2)))
    arguments = "fit", "x.npy", "-r", "1", "--device", "gpu"
    done = run_cli(*arguments, processes=processes, cwd=folder, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(done, "no GPU can be used" if HAS_CARD else "gpu")
    assert [path.name for path in folder.iterdir()] == ["x.npy"]


@needs_card
@pytest.mark.serial
@pytest.mark.parametrize("stored", ["f8", "f4", "?"])
def test_the_kernels_agree_with_einsum(monkeypatch, stored):
    cupy, rng = cuda.cupy(), np.random.default_rng(0)
    shapes = [(1, 1, 1), (1, 37, 301), (131, 67, 1), (7, 33, 3), (5, 130, 45), (2, 5000, 2)]
    for shape, rank, least in product(shapes, (1, 9, 32, 45), (0, np.inf)):
        monkeypatch.setattr(launches, "LEAST_KEPT", least)
        x, w = rng.normal(1, 1, shape).clip(0).astype(stored), rng.normal(size=(shape[1], rank))
        for dtype in {"f8", "f8" if stored == "?" else stored}:
            out = cupy.full((rank, shape[0], shape[2]), np.nan, dtype)
            close = {"atol": 30 * shape[1] * np.finfo(dtype).eps, "rtol": 0}
            if launches.contract(cupy.asarray(x), cupy.asarray(w, dtype), out):
                np.testing.assert_allclose(out.get(), np.einsum("pjq,jr->rpq", x, w), **close)
            else:
                assert least and dtype != stored
            values = rng.normal(size=(rank, *shape)).astype(dtype)
            sums = launches.contract_each(cupy.asarray(values), cupy.asarray(w)).get()
            expected = np.einsum("rpjq,jr->rpq", values, w).reshape(rank, -1)
            np.testing.assert_allclose(sums, expected, **close)
