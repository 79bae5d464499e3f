import numpy as np
import pytest
from mpi4py import MPI
from support import WORLD, einsum_mttkrp, full, gaussian_factors, low_rank, on_root, spread, whole

import parcpd
from parcpd import InputError
from parcpd.parallel import group

SHAPES = [(7, 9), (2, 2, 2), (5, 7, 3), (5, 1, 6, 4), (2, 3, 4, 5, 3), (2, 3, 2, 1, 3, 2, 2, 3)]


def grids(order):
    """The chosen grid, and all processes along each mode in turn."""
    return [None, *(tuple(WORLD.size if k == n else 1 for k in range(order)) for n in range(order))]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(2, 3, 4), (9, 8), (5, 1, 6, 4)])
def test_every_element_survives_every_route(folder, shape, order):
    array = np.asarray(np.arange(np.prod(shape), dtype=float).reshape(shape), order=order)
    on_root(lambda: np.save(folder / "in.npy", array))
    last = WORLD.size - 1
    for grid in grids(len(shape)):
        for tensor in (
            parcpd.load(folder / "in.npy", grid=grid),
            parcpd.distribute(array if WORLD.rank == last else None, root=last, grid=grid),
            parcpd.from_function(shape, lambda slices: array[slices], grid=grid),
        ):
            np.testing.assert_array_equal(tensor.block, array[tensor.slices])
            gathered = tensor.gather()
            assert np.array_equal(gathered, array) if WORLD.rank == 0 else gathered is None
            parcpd.save(folder / "out.npy", tensor)
            np.testing.assert_array_equal(on_root(lambda: np.load(folder / "out.npy")), array)
    assert sorted(path.name for path in folder.iterdir()) == ["in.npy", "out.npy"]


def test_saving_into_a_folder_with_a_colon_and_accents(folder):
    place = folder / "run 12:30 é"
    on_root(place.mkdir)
    parcpd.save(place / "x.npy", spread(np.eye(5)))
    np.testing.assert_array_equal(np.load(place / "x.npy"), np.eye(5))


@pytest.mark.parametrize(
    ("stored", "asked", "expected"),
    [("f4", None, "f4"), (">f4", None, "f4"), (">i2", None, "f8"), ("?", None, "f8"),
     ("f2", None, "f8"), ("f8", "float32", "f4"), ("f4", np.float64, "f8")],
)  # fmt: skip
def test_types(folder, stored, asked, expected):
    array = np.arange(24).reshape(2, 3, 4).astype(stored)
    on_root(lambda: np.save(folder / "x.npy", array))
    for tensor in (
        parcpd.load(folder / "x.npy", dtype=asked),
        parcpd.distribute(array, dtype=asked),
        parcpd.from_function(array.shape, lambda slices: array[slices], dtype=asked),
    ):
        assert tensor.dtype == expected
        np.testing.assert_array_equal(whole(tensor), array)


@pytest.mark.parametrize("shape", SHAPES)
def test_mttkrp_equals_einsum(engine, shape):
    array, factors = np.random.default_rng(0).random(shape), gaussian_factors(shape, 3)
    for tensor in array, parcpd.distribute(array), parcpd.distribute(np.asfortranarray(array)):
        for mode in range(len(shape)):
            expected = einsum_mttkrp(array, factors, mode)
            np.testing.assert_allclose(parcpd.mttkrp(tensor, factors, mode), expected, atol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_reconstruct_equals_einsum(shape):
    model = (np.array([2.0, -1, 0.5]), gaussian_factors(shape, 3))
    expected = full(model[1], model[0])
    np.testing.assert_allclose(whole(parcpd.reconstruct(model)), expected, atol=1e-12)
    np.testing.assert_allclose(parcpd.CPModel(*model).to_array(), expected, atol=1e-12)


def test_messages_are_chunked(monkeypatch):
    array = low_rank((9, 8, 7), 3, noise=0.1)
    unchunked = parcpd.cp(spread(array), 3, method="als", max_sweeps=2)
    monkeypatch.setattr(group, "MESSAGE_ENTRIES", 5)
    np.testing.assert_array_equal(whole(spread(array)), array)
    chunked = parcpd.cp(spread(array), 3, method="als", max_sweeps=2)
    np.testing.assert_allclose(chunked.model.to_array(), unchunked.model.to_array(), atol=1e-12)


def test_synthetic_tensors_do_not_depend_on_the_grid():
    options = {"shape": (70, 65, 81), "rank": 4, "noise": 0.1, "collinearity": 0.8, "seed": 3}
    alone, model = parcpd.synthetic(**options, comm=MPI.COMM_SELF)
    for grid in grids(3):
        tensor, _ = parcpd.synthetic(**options, grid=grid)
        np.testing.assert_array_equal(tensor.block, alone.block[tensor.slices])
    signal = full(model.factors, model.weights)
    assert np.linalg.norm(alone.block - signal) / np.linalg.norm(signal) == pytest.approx(0.1, 0.01)
    assert np.median(np.abs(model.factors[1].T @ model.factors[1])) == pytest.approx(0.8, abs=0.1)


def test_many_tensors_do_not_exhaust_communicators():
    for _ in range(1100 if WORLD.size == 1 else 3):
        half = WORLD.Split(WORLD.rank % 2)
        tensor = parcpd.from_function((4, 4), lambda slices: np.ones((4, 4))[slices], comm=half)
        assert np.prod(tensor.grid) == half.size
        assert tensor.summary.norm == pytest.approx(4)
        half.Free()


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.ones((2, 2)) * 1j, {}, "complex"),
        (np.ones(5), {}, "2 to 32 modes"),
        (np.ones((3, 0, 2)), {}, "empty"),
        (np.array([["a"]]), {}, "real numbers"),
        ([[1, 2], [3]], {}, "not an array"),
        (None, {}, "not None"),
        ("x.npy", {}, "parcpd.load"),
        (np.ones((2, 2)), {"grid": (1, 1, 1)}, "one per mode"),
        (np.ones((2, 2)), {"grid": (5, 5)}, "25 processes"),
        (np.ones((2, 2)), {"dtype": "banana"}, "float64 or float32"),
        (np.ones((2, 2)), {"root": 99}, "root"),
        (np.full((2, 2), 1e200), {"dtype": "float32"}, "too large for float32"),
    ],
)
def test_bad_arrays_are_refused_everywhere(array, options, message):
    with pytest.raises(InputError, match=message):
        parcpd.distribute(array, **options)


def test_a_block_function_that_fails_on_one_process_fails_on_all():
    def block(slices):
        return np.ones((1, 1) if slices[0].start == 0 else (slices[0].stop - slices[0].start, 2))

    with pytest.raises(InputError, match="must return shape"):
        parcpd.from_function((50, 2), block)
    with pytest.raises((ZeroDivisionError, RuntimeError), match="division"):
        parcpd.from_function((50, 2), lambda slices: 1 / slices[0].start * block(slices))


def test_petabytes_are_refused_before_allocating():
    with pytest.raises(InputError, match=r"float32 tensor \(4 PB\)"):
        parcpd.from_function((10**5,) * 3, lambda slices: pytest.fail("asked for a block"))


@pytest.mark.parametrize("keep", [0, 5, 60, 128, 200])
def test_truncated_files_are_refused(folder, keep):
    path = folder / "x.npy"
    on_root(lambda: (np.save(path, np.ones((3, 4, 5))), path.write_bytes(path.read_bytes()[:keep])))
    with pytest.raises(InputError, match=r"x\.npy"):
        parcpd.load(path)


def test_pickles_are_never_loaded(folder):
    on_root(lambda: np.save(folder / "x.npy", np.array([[{}, {}]])))
    with pytest.raises(InputError, match="pickle"):
        parcpd.load(folder / "x.npy")


@pytest.mark.parametrize(("entries", "factor"), [(1e36, 1), (1, 1e30), (1e-36, 1e-20)])
def test_an_mttkrp_may_leave_the_range_of_float32(engine, entries, factor):
    array = (entries * np.random.default_rng(0).random((30, 31, 32))).astype("f4")
    factors = [factor * np.abs(f) for f in gaussian_factors(array.shape, 2)]
    expected = einsum_mttkrp(array.astype(float), factors, 1)
    np.testing.assert_allclose(parcpd.mttkrp(spread(array), factors, 1), expected, rtol=1e-5)
