"""Non-negativity, ridge and fixed modes."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from support import (
    distance,
    einsum_mttkrp,
    full,
    gaussian_factors,
    low_rank,
    spread,
    spread_for_long,
    true_error,
)

import parcpd
from parcpd import InputError
from parcpd.kernels.nonnegative.descent import descend


def positive(shape, rank, noise=0.0):
    array = full([np.maximum(factor, 0) + 0.01 for factor in gaussian_factors(shape, rank)])
    return array + noise * array.std() * np.random.default_rng(0).standard_normal(shape)


def ridge_objective(array, model, ridge):
    weights, factors = model
    residual = np.nan_to_num(array - full(factors, weights))
    return ((residual**2).sum() + ridge * array.ndim * (weights ** (2 / array.ndim)).sum()) / 2


@given(st.integers(1, 19), st.integers(1, 6), st.booleans())
def test_descent_reaches_scipys_solution(rows, rank, system_per_row):
    rng = np.random.default_rng(rows)
    designs = rng.standard_normal((rows, 40, rank))
    designs[:] = designs if system_per_row else designs[0]
    data, Z = rng.standard_normal((rows, 40)), designs.mT @ designs
    Z = (Z + Z.mT) / 2
    M = np.einsum("ij,ijr->ir", data, designs)
    found = rng.standard_normal((rows, rank))
    for _ in range(2):  # each call has a fixed number of rounds, and sweeps repeat it
        found = descend(Z if system_per_row else Z[0], M, found)
    expected = [nnls(design, row)[0] for design, row in zip(designs, data, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "als", "hybrid"])
@pytest.mark.parametrize("modes", [True, [0], [1, 2]])
def test_nonnegative_fits_meet_the_optimality_conditions(method, modes):
    array = positive((9, 8, 7), 3, noise=0.3)
    starts = {"n_starts": 2} if method == "auto" else {}
    result = parcpd.cp(spread_for_long(array), 3, method=method, nonnegative=modes, **starts)
    weights, factors = result.model
    assert result.rel_error == pytest.approx(true_error(array, result.model))
    for mode, factor in enumerate(factors):
        slope = einsum_mttkrp(full(factors, weights) - array, factors, mode) / np.linalg.norm(array)
        if modes is True or mode in modes:
            assert factor.min() == 0
            slope = np.where(factor > 0, slope, np.minimum(slope, 0))
        assert np.abs(slope).max() < 1e-4


@pytest.mark.parametrize("method", ["auto", "als", "hybrid"])
@pytest.mark.parametrize("init", ["random", "svd", (None, gaussian_factors((3, 4, 4), 3))])
@pytest.mark.parametrize("modes", [True, [0]])
@pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
def test_constrained_factors_stay_nonnegative_on_awkward_data(method, init, modes):
    sparse = np.zeros((3, 4, 4))
    sparse[0, 1, 2], sparse[2, 3, 0] = 1, -2
    for array, sweeps in (sparse, 0), (sparse, 9), (-np.ones((3, 4, 4)), 9):
        options = {"method": method, "init": init, "max_sweeps": sweeps, "n_starts": 2}
        result = parcpd.cp(spread(array), 3, nonnegative=modes, **options)
        weights, factors = result.model
        assert min(weights.min(), *(f.min() for f in factors[: 3 if modes is True else 1])) >= 0
        assert result.rel_error == pytest.approx(true_error(array, result.model), abs=1e-12)


def test_nonnegative_fits_of_large_tensors_start_from_a_core():
    array = positive((170, 160, 150), 6, noise=0.1)
    result = parcpd.cp(parcpd.distribute(array), 6, nonnegative=True)
    assert result.history[0].phase == "core"
    assert result.sweeps < 30
    assert result.rel_error < np.linalg.norm(array - positive(array.shape, 6)) / np.linalg.norm(
        array
    )
    assert min(factor.min() for factor in result.model.factors) >= 0


@pytest.mark.parametrize("method", ["auto", "als", "hybrid", "opt"])
@pytest.mark.parametrize("missing", [0, 0.1, 0.4])
def test_ridge_ends_where_its_gradient_vanishes(method, missing):
    array, ridge = 100 * low_rank((9, 8, 7), 2, noise=0.1), 30.0
    array[np.random.default_rng(0).random(array.shape) < missing] = np.nan
    result = parcpd.cp(spread_for_long(array), 2, method=method, ridge=ridge, n_starts=1, tol=1e-11)
    weights, factors = result.model
    even = [factor * weights ** (1 / 3) for factor in factors]
    for mode, factor in enumerate(even):
        slope = einsum_mttkrp(np.nan_to_num(full(even) - array), even, mode) + ridge * factor
        assert np.abs(slope).max() < 0.01 * ridge * np.abs(factor).max()
    assert result.rel_error == pytest.approx(true_error(array, result.model))
    loss = np.sqrt(2 * ridge_objective(array, result.model, ridge) / np.nansum(array**2))
    assert min(record.loss for record in result.history) == pytest.approx(loss)


@pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
def test_a_huge_ridge_gives_the_zero_model():
    result = parcpd.cp(spread(low_rank((5, 4, 3), 2)), 2, ridge=1e30, n_starts=2)
    assert result.rel_error == pytest.approx(1)
    assert "removed 2 of 2 components" in result.warnings[0]


@pytest.mark.serial
@pytest.mark.parametrize("method", ["auto", "als", "hybrid", "opt"])
@pytest.mark.parametrize("ridge", [100, 1000])
def test_ridge_keeps_the_components_that_are_worth_it(method, ridge):
    X, planted = parcpd.synthetic((20,) * 4, 4, noise=0.1)
    from_truth = parcpd.cp(X, 4, ridge=ridge, init=planted)
    for init in "random", (None, gaussian_factors(X.shape, 4, seed=5)):
        result = parcpd.cp(X, 4, method=method, ridge=ridge, init=init)
        assert result.rel_error == pytest.approx(from_truth.rel_error, 1e-3)
        assert result.warnings == []
    assert from_truth.rel_error < 0.19


@pytest.mark.serial
@pytest.mark.parametrize("shape", [(9, 8, 7), (9, 8, 7, 6)])
def test_a_ridge_out_of_scale_is_told_what_would_suit(shape):
    array = 1e-3 * low_rank(shape, 2, noise=0.05)
    with pytest.warns(parcpd.FitWarning, match="removed 2 of 2") as told:
        parcpd.cp(array, 2, ridge=0.1)
    most, suitable = map(float, re.findall(r"(?:above|about) (\S+)", str(told[0].message)))
    assert parcpd.cp(array, 2, ridge=suitable).rel_error < 0.06
    lone = full([factor[:, :1] for factor in gaussian_factors(shape, 1)])
    lone *= np.linalg.norm(array) / np.linalg.norm(lone)
    for ridge, worth_keeping in (0.9 * most, True), (1.1 * most, False):
        sizes = np.linalg.norm(lone) * np.linspace(1e-3, 1, 999)
        costs = (np.linalg.norm(lone) - sizes) ** 2 + ridge * lone.ndim * sizes ** (2 / lone.ndim)
        assert (costs.min() < np.linalg.norm(lone) ** 2) == worth_keeping


@pytest.mark.parametrize("method", ["auto", "als", "amdm", "hybrid", "opt"])
@pytest.mark.parametrize("samples", [1, 5, 8])
def test_fixed_modes_score_new_samples(method, samples):
    old = (np.array([0.1, 5, -2]), gaussian_factors((5, 8, 7), 3))
    scores = np.random.default_rng(1).standard_normal((samples, 3))
    array = full([scores, *old[1][1:]])
    weights, factors = parcpd.cp(
        spread(array), 3, method=method, init=old, fixed_modes=[1, 2]
    ).model
    for mode in 1, 2:
        np.testing.assert_array_equal(factors[mode], old[1][mode])
    np.testing.assert_allclose(factors[0] * weights, scores, atol=1e-8)
    assert weights.min() >= 0


def test_everything_combines_and_matches_one_process():
    array = positive((9, 8, 7), 3, noise=0.1)
    mask = np.random.default_rng(0).random(array.shape) > 0.3
    start = (None, [np.abs(factor) for factor in gaussian_factors(array.shape, 3)])
    options = {"init": start, "fixed_modes": [2], "nonnegative": True, "ridge": 0.01, "mask": mask}
    alone = parcpd.cp(array, 3, **options)
    assert (np.diff([record.loss for record in alone.history]) <= 0).all()
    assert alone.rel_error < 0.471
    for tensor in parcpd.distribute(array), spread_for_long(array):
        assert distance(parcpd.cp(tensor, 3, **options).model, alone.model) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "amdm", "nonnegative": True}, "least squares"),
        ({"method": parcpd.Hybrid(1), "ridge": 1}, "least squares"),
        ({"method": parcpd.Mahalanobis([None] * 3), "ridge": 1}, "least squares"),
        ({"method": "opt", "nonnegative": True}, "opt"),
        ({"nonnegative": [3]}, "mode 3"),
        ({"nonnegative": 0}, "could be a mode or a truth value"),
        ({"nonnegative": 1}, r"such as \[1\]"),
        ({"ridge": -1}, "ridge"),
        ({"fixed_modes": [0]}, "needs a model"),
        ({"fixed_modes": [0, 1, 2]}, "every mode"),
        ({"fixed_modes": [0], "init": (None, gaussian_factors((9, 4, 5), 2))}, "must agree"),
    ],
)
def test_unsupported_combinations_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(low_rank((3, 4, 5), 2)), 2, **options)


def test_a_core_that_breaks_the_constraints_is_only_one_start(eager_compression):
    tensor, options = (
        parcpd.distribute(low_rank((30, 31, 32), 4)),
        {"nonnegative": [0], "max_sweeps": 60},
    )
    result = parcpd.cp(tensor, 4, n_starts=12, **options)
    assert (
        result.rel_error
        < 1.001 * parcpd.cp(tensor, 4, method="als", n_starts=4, **options).rel_error
    )
    assert result.agreeing_starts < result.n_starts == 12
