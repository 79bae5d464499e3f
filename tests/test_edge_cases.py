"""Inputs that break other CP libraries, for every method."""

import numpy as np
import pytest
from support import (
    WORLD,
    distance,
    full,
    gaussian_factors,
    low_rank,
    spread,
    spread_for_long,
    true_error,
)

import parcpd
from parcpd import InputError
from parcpd.api.options import METHODS


@pytest.fixture(params=METHODS)
def fit(request):
    """A distributed fit whose model is checked to be finite and whose error to be true."""

    def run(array, rank, **options):
        tensor = spread(array) if "max_sweeps" in options else spread_for_long(array)
        result = parcpd.cp(tensor, rank, method=request.param, **options)
        assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-8, abs=1e-14)
        assert [factor.shape for factor in result.model.factors] == [(n, rank) for n in array.shape]
        return result

    return run


def test_singular_grams(fit):
    assert fit(np.ones((2, 3, 4)), 2).rel_error < 1e-10
    assert fit(np.random.default_rng(0).random((2, 2, 9)), 6).rel_error < 1e-10


def test_all_zeros(fit):
    with pytest.raises(InputError, match="zero"):
        fit(np.zeros((3, 4, 5)), 2)


def test_a_zero_slice(fit):
    array = low_rank((6, 5, 4), 2)
    array[2] = 0
    result = fit(array, 2)
    assert result.rel_error < 1e-10
    np.testing.assert_allclose(result.model.factors[0][2], 0, atol=1e-10)


@pytest.mark.parametrize("init", ["random", "svd", (None, gaussian_factors((3, 8, 9), 5, seed=4))])
@pytest.mark.parametrize("method", METHODS)
def test_rank_above_a_mode(method, init):
    array = low_rank((3, 8, 9), 5)
    assert parcpd.cp(spread(array), 5, method=method, init=init, max_sweeps=3).model.rank == 5
    errors = (parcpd.cp(array, 5, method=method, init=init, seed=s).rel_error for s in range(5))
    assert any(error < 1e-8 for error in errors)


@pytest.mark.parametrize("shape", [(5, 1, 6, 4), (2, 3, 4, 5, 3), (2, 2, 2), (5, 7, 3), (4, 3)])
def test_short_modes_give_the_one_process_answer(fit, shape):
    array = low_rank(shape, 2, noise=0.05)
    result = fit(array, 2, tol=0, max_sweeps=6)
    alone = parcpd.cp(array, **result.model.metadata["options"])
    assert distance(result.model, alone.model) < 1e-8


def test_integers(fit):
    array = np.full((8, 8, 8), 200, np.uint8)
    np.testing.assert_array_equal(fit(array, 1).model.weights, fit(array * 1.0, 1).model.weights)


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e160, "f8"), (1e-170, "f8"), (1e36, "f4"), (1e-30, "f4")]
)
def test_scale(engine, fit, scale, dtype):
    array, options = low_rank((6, 5, 4), 2, noise=0.1), {"tol": 0, "max_sweeps": 8}
    scaled = fit((array * scale).astype(dtype), 2, **options)
    assert scaled.rel_error == pytest.approx(fit(array, 2, **options).rel_error, 1e-4)


def test_float32_counts(fit):
    assert fit(np.arange(24000, dtype="f4").reshape(30, 40, 20), 3, max_sweeps=30).rel_error < 0.05


def test_float32_exact(fit):
    result = fit(low_rank((12, 11, 10), 3).astype("f4"), 3)
    assert result.rel_error < 1e-6
    assert result.converged


def test_infinity_is_refused_with_its_place(fit):
    array = low_rank((6, 5, 4), 2)
    array[4, 3, 1] = -np.inf
    with pytest.raises(InputError, match=r"infinite entry at index \(4, 3, 1\)"):
        fit(array, 2)


@pytest.mark.parametrize("init", ["random", "svd"])
def test_seeds(fit, init):
    array, options = low_rank((7, 8, 9), 3, noise=0.1), {"max_sweeps": 4, "seed": 5, "init": init}
    first, again = fit(array, 3, **options), fit(array, 3, **options)
    alone = parcpd.cp(array, **first.model.metadata["options"])
    for mode in range(3):
        np.testing.assert_array_equal(first.model.factors[mode], again.model.factors[mode])
        np.testing.assert_allclose(first.model.factors[mode], alone.model.factors[mode], atol=1e-8)


def test_a_warm_start_is_left_unchanged(fit):
    weights, factors = np.array([5, 0.1]), gaussian_factors((6, 5, 4), 2)
    array = full(factors, weights)
    for given in weights, array, *factors:
        given.flags.writeable = False
    assert fit(array, 2, init=(weights, factors), max_sweeps=0).rel_error < 1e-14
    assert fit(array, 2, init=(weights, factors), max_sweeps=1).rel_error < 1e-13


def test_ten_and_ten_sweeps_equal_twenty():
    tensor, options = spread(low_rank((7, 8, 9), 3, noise=0.2)), {"method": "als", "tol": 0}
    half = parcpd.cp(tensor, 3, max_sweeps=10, **options)
    both = parcpd.cp(tensor, 3, max_sweeps=10, init=half.model, **options)
    assert distance(both.model, parcpd.cp(tensor, 3, max_sweeps=20, **options).model) < 1e-12


def test_a_start_with_zero_or_equal_columns(fit):
    factors = gaussian_factors((6, 5, 4), 3)
    factors[1][:, 0], factors[2][:, 1] = 0, factors[2][:, 2]
    assert (
        fit(low_rank((6, 5, 4), 3, seed=1), 3, init=(None, factors), max_sweeps=30).rel_error < 0.5
    )


@pytest.mark.parametrize("sweeps", [0, 1, 7])
def test_sweep_limits(fit, sweeps):
    result = fit(low_rank((6, 5, 4), 2), 2, tol=0, max_sweeps=sweeps)
    assert result.sweeps == len(result.history) == sweeps
    assert not result.converged
    assert "max_sweeps" in result.stop_reason


def test_float32_finds_weak_components():
    array = full(gaussian_factors((40, 40, 40), 3), np.array([1, 1e-2, 1e-4])).astype("f4")
    assert parcpd.cp(parcpd.distribute(array), 3).rel_error < 2e-7


def test_float32_rounding_never_raises_the_error_of_als(engine):
    """With this seed the systems stay short of singular, where a least-norm step could raise it."""
    array = (low_rank((40, 40, 40), 3, seed=4) + 1e3).astype("f4")
    history = parcpd.cp(spread(array), 4, method="als", max_sweeps=15).history
    assert len(history) == 15
    assert (np.diff([record.rel_error for record in history]) < 1e-7).all()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("options", [{"method": "opt"}, {"missing": 0.1}, {"ridge": 1e-18}])
def test_a_start_in_other_units_or_with_a_zero_weight(scale, options):
    factors, options = gaussian_factors((20, 15, 12), 3), dict(options)
    array = scale * full(factors)
    array[np.random.default_rng(0).random(array.shape) < options.pop("missing", 0)] = np.nan
    start = ([1, 1, 0], [factor + 0.2 for factor in factors])
    assert parcpd.cp(array, 3, init=start, **options).rel_error < 1e-6


@pytest.mark.skipif(WORLD.size == 1, reason="needs processes that can disagree")
@pytest.mark.parametrize(
    "call",
    [
        lambda X, model: parcpd.mttkrp(X, model, 0),
        parcpd.gradient,
        parcpd.slice_errors,
        lambda X, model: parcpd.reconstruct(model),
    ],
)
def test_models_may_differ_between_processes_only_by_rounding(call):
    tensor, factors = spread(low_rank((6, 5, 4), 2)), gaussian_factors((6, 5, 4), 2)
    call(tensor, (None, [factor * (1 + 1e-14 * WORLD.rank) for factor in factors]))
    factors[1] = factors[1][::-1] if WORLD.rank == WORLD.size - 1 else factors[1]
    with pytest.raises(InputError, match="every process must pass the same"):
        call(tensor, (None, factors))
    with pytest.raises(InputError, match="the same seed"):
        parcpd.synthetic((6, 5, 4), 2, seed=WORLD.rank)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_model_too_large_for_float32_is_refused():
    with pytest.raises(InputError, match="too large for float32"):
        parcpd.reconstruct(([1e100, 1], gaussian_factors((6, 5, 4), 2)), dtype="float32")
