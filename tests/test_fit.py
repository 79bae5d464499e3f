import itertools

import numpy as np
import pytest
import tensorly
from support import WORLD, distance, full, gaussian_factors, low_rank, spread, true_error
from tensorly.decomposition import parafac

import parcpd
from parcpd import InputError

SMALL = [(11, 9), (7, 8, 9), (5, 7, 3, 6), (4, 3, 5, 3, 4), (3, 4, 2, 3, 5, 3)]
LARGE = [
    (2111, 1907),
    (163, 151, 157),
    (47, 41, 43, 49),
    (23, 19, 21, 22, 20),
    (13, 11, 14, 12, 13, 13),
]


def five_sweeps_match_tensorly(array, rank):
    start = (np.ones(rank), gaussian_factors(array.shape, rank, seed=1))
    ours = parcpd.cp(spread(array), rank, method="als", init=start, tol=0, max_sweeps=5)
    if WORLD.rank == 0:
        theirs = parafac(array, rank, n_iter_max=5, tol=0, init=tensorly.cp_tensor.CPTensor(start))
        assert distance(ours.model, theirs) < 1e-8
        assert ours.rel_error == pytest.approx(true_error(array, theirs), 1e-8)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SMALL)
def test_als_matches_tensorly(engine, shape, order):
    five_sweeps_match_tensorly(np.asarray(low_rank(shape, 3, noise=0.3), order=order), 3)


@pytest.mark.parametrize("shape", LARGE)
def test_als_matches_tensorly_where_blocks_are_large_enough_to_compile(shape):
    five_sweeps_match_tensorly(np.random.default_rng(0).standard_normal(shape), 5)


@pytest.mark.parametrize(
    ("shape", "rank", "collinearity"),
    [((100,) * 3, 20, 0), ((100,) * 3, 20, 0.99), ((100,) * 3, 55, 0), ((30,) * 4, 20, 0.9)],
)
def test_amdm_solves_exact_tensors_in_twenty_sweeps(shape, rank, collinearity):
    array = low_rank(shape, rank, collinearity=collinearity)
    result = parcpd.cp(spread(array), rank, method="amdm", max_sweeps=20)
    assert true_error(array, result.model) < 1e-10
    assert result.converged


def test_amino_acids_reach_the_known_error_in_one_form(amino):
    results = [parcpd.cp(amino, 3, method="als", seed=seed) for seed in range(5)]
    for result in results:
        assert result.converged
        assert result.rel_error == pytest.approx(0.0250485, 1e-5)
        for ours, first in zip(result.model.factors, results[0].model.factors, strict=True):
            np.testing.assert_allclose(ours, first, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["als", "amdm"])
@pytest.mark.parametrize(
    ("shape", "noise"), [((30, 31, 29), 0.05), ((9, 8, 7, 6), 0), ((30, 31, 29), 0)]
)
def test_every_error_in_the_history_is_true(engine, method, shape, noise, dtype):
    array = low_rank(shape, 3, noise=noise).astype(dtype)
    tensor = spread(array)
    history = parcpd.cp(tensor, 3, method=method, tol=0, max_sweeps=14).history
    for sweeps in 1, 4, 14:
        result = parcpd.cp(tensor, 3, method=method, tol=0, max_sweeps=sweeps)
        error = true_error(array, result.model)
        assert result.rel_error == pytest.approx(error, rel=1e-9, abs=1e-15)
        assert history[sweeps - 1].rel_error == pytest.approx(error, rel=1e-4, abs=1e-15)


def test_output_is_normalised_sorted_and_the_same_everywhere():
    weights, factors = parcpd.cp(spread(low_rank((9, 8, 7), 4)), 4, max_sweeps=9).model
    assert (np.diff(weights) <= 0).all()
    assert weights[-1] > 0
    for factor in factors:
        np.testing.assert_allclose(np.linalg.norm(factor, axis=0), 1)
        np.testing.assert_array_equal(factor, WORLD.bcast(factor))
    assert all((factor.max(axis=0) > -factor.min(axis=0)).all() for factor in factors[1:])


@pytest.mark.parametrize("shape", [(9, 8, 7), (300, 6, 50)])
def test_the_svd_start_is_the_leading_singular_vectors(shape):
    array = low_rank(shape, 3, noise=0.01)
    factors = parcpd.cp(spread(array), 3, init="svd", max_sweeps=0).model.factors
    for mode, factor in enumerate(factors):
        unfolding = np.moveaxis(array, mode, 0).reshape(shape[mode], -1)
        vectors = np.linalg.svd(unfolding, full_matrices=False).U[:, :3]
        np.testing.assert_allclose(np.abs(vectors.T @ factor).max(axis=0), 1, atol=1e-8)


def test_default_stopping_crosses_a_plateau():
    array = low_rank((12, 11, 10), 3, collinearity=0.9)
    result = parcpd.cp(array, 3, method="als", max_sweeps=20000)
    gains = [1 - b.rel_error / a.rel_error for a, b in itertools.pairwise(result.history)]
    assert min(gains[:200]) < 0.01
    assert result.converged
    assert result.rel_error < 1e-12


def test_a_callback_on_one_process_stops_all():
    seen = []

    def callback(record):
        seen.append(record.sweep)
        return record.sweep == 3 and WORLD.rank == WORLD.size - 1

    result = parcpd.cp(spread(low_rank((7, 8, 9), 3)), 3, method="als", callback=callback)
    assert seen == [record.sweep for record in result.history] == [1, 2, 3]
    assert not result.converged
    assert "callback" in result.stop_reason


def test_a_callback_that_raises_on_one_process_raises_on_all():
    with pytest.raises((ZeroDivisionError, RuntimeError), match="division"):
        parcpd.cp(spread(np.eye(5)), 2, callback=lambda record: 1 / WORLD.rank < 0)


def test_a_time_limit_ends_the_fit():
    result = parcpd.cp(spread(low_rank((7, 8, 9), 3)), 3, method="als", max_seconds=0)
    assert (result.sweeps, result.converged) == (1, False)
    assert "max_seconds" in result.stop_reason


@pytest.mark.parametrize(
    ("rank", "options", "message"),
    [
        (0, {}, "rank"),
        (2.5, {}, "rank"),
        (10**9, {}, "EB of memory"),
        (2, {"method": "newton"}, "method"),
        (2, {"init": "zeros"}, "init"),
        (2, {"init": (None, gaussian_factors((3, 4, 5), 3))}, "rank 3"),
        (2, {"init": (None, gaussian_factors((3, 4, 6), 2))}, "3x4x6"),
        (2, {"init": ([1, np.nan], gaussian_factors((3, 4, 5), 2))}, "finite"),
        (2, {"tol": -1}, "tol"),
        (2, {"tol": float("nan")}, "tol"),
        (2, {"seed": None}, "seed"),
        (2, {"max_sweeps": -1}, "max_sweeps"),
        (2, {"max_sweep": 5}, "did you mean 'max_sweeps'"),
        (2, {"callback": 3}, "callback"),
    ],
)
def test_bad_options_are_refused(rank, options, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(full(gaussian_factors((3, 4, 5), 2))), rank, **options)


@pytest.mark.skipif(WORLD.size == 1, reason="needs processes that can disagree")
def test_options_that_differ_between_processes_are_refused():
    with pytest.raises(InputError, match="same seed"):
        parcpd.cp(spread(np.eye(5)), 2, seed=WORLD.rank)
    with pytest.raises(InputError, match="same init"):
        parcpd.cp(spread(np.eye(5)), 2, init=(None, gaussian_factors((5, 5), 2, seed=WORLD.rank)))
    with pytest.raises(InputError, match="same mask"):
        parcpd.cp(spread(np.eye(5)), 2, mask=np.arange(25).reshape(5, 5) != WORLD.rank)
