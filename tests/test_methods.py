"""Each method against a direct transcription of its formula, and the figures known for it."""

import numpy as np
import pytest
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
from parcpd import Hybrid, InputError, Mahalanobis
from parcpd.base.partition import windows
from parcpd.data.observed import Observed
from parcpd.terms import covariance

SHAPES = [(7, 8, 9), (3, 8, 9), (5, 3, 6, 4), (9, 7)]


def unit(factor):
    return factor / np.linalg.norm(factor, axis=0)


def direct_sweep(array, factors, probe):
    factors = [unit(factor) for factor in factors]
    for n in range(array.ndim):
        L = [probe(k, factor) for k, factor in enumerate(factors)]
        Z = np.prod([factors[k].T @ L[k] for k in range(array.ndim) if k != n], axis=0)
        updated = np.linalg.solve(Z.T, einsum_mttkrp(array, L, n).T).T
        weights, factors[n] = np.linalg.norm(updated, axis=0), unit(updated)
    return weights, factors


def spectral(threshold, damping=0.0):
    def probe(mode, factor):
        U, s, Vt = np.linalg.svd(factor, full_matrices=False)
        return U * np.where(np.arange(len(s)) < threshold, s / (s**2 + damping), s) @ Vt

    return probe


def assert_one_sweep(shape, method, probe):
    array, start = low_rank(shape, 4, noise=0.2), gaussian_factors(shape, 4, seed=1)
    result = parcpd.cp(spread(array), 4, method=method, init=(None, start), max_sweeps=1)
    assert distance(result.model, direct_sweep(array, start, probe)) < 1e-8
    assert result.history[0].rel_error == pytest.approx(true_error(array, result.model), 1e-8)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_sweep_of_each_spectral_method(shape):
    for threshold in range(5):
        assert_one_sweep(shape, Hybrid(threshold=threshold), spectral(threshold))
    assert_one_sweep(shape, "als", spectral(0))
    assert_one_sweep(shape, "amdm", spectral(4, damping=0.1))
    assert_one_sweep(shape, "hybrid", spectral(4, damping=0.1))


@pytest.mark.parametrize("shape", SHAPES)
def test_one_mahalanobis_sweep(shape):
    rng = np.random.default_rng(0)
    matrices = [np.cov(rng.standard_normal((n, 3 * n))) for n in shape]
    variances = rng.uniform(0.1, 10, shape[1])
    assert_one_sweep(shape, Mahalanobis(matrices), lambda k, A: np.linalg.solve(matrices[k], A))
    mixed = Mahalanobis([None, variances, *matrices[2:]])
    matrices[:2] = np.eye(shape[0]), np.diag(variances)
    assert_one_sweep(shape, mixed, lambda k, A: np.linalg.solve(matrices[k], A))


def test_known_channel_noise_improves_the_estimate():
    rng, signal = np.random.default_rng(0), low_rank((20, 15, 12), 3)
    deviations = np.geomspace(0.01, 3, 15)
    array = signal + deviations[:, None] * rng.standard_normal(signal.shape)
    plain = parcpd.cp(spread_for_long(array), 3, method="als")
    weighted = parcpd.cp(spread_for_long(array), 3, method=Mahalanobis([None, deviations**2, None]))
    assert weighted.converged
    assert true_error(signal, weighted.model) < 0.7 * true_error(signal, plain.model)


@pytest.mark.parametrize(("method", "orders"), [(Hybrid(4), [2, 3, 5]), ("als", [1, 1, 1])])
def test_order_of_convergence(method, orders):
    truth = [unit(factor) for factor in gaussian_factors((10, 10, 10), 4)]
    tensor, shifts = spread(full(truth)), gaussian_factors((10, 10, 10), 4, seed=1)

    def angles(size):
        start = [factor + size * unit(shift) for factor, shift in zip(truth, shifts, strict=True)]
        found = parcpd.cp(tensor, 4, method=method, init=(None, start), max_sweeps=1).model.factors
        nearest = np.abs(truth[0].T @ found[0]).argmax(axis=1)
        pairs = [(a, b[:, nearest]) for a, b in zip(truth, found, strict=True)]
        return np.array([np.linalg.norm(b - a * (a * b).sum(axis=0)) for a, b in pairs])

    np.testing.assert_allclose(np.log2(angles(1e-2) / angles(5e-3)), orders, atol=0.15)


@pytest.mark.parametrize(
    ("side", "rank"), [(25, 45), pytest.param(100, 200, marks=pytest.mark.serial)]
)
@pytest.mark.slow
def test_amdm_recovers_ranks_above_the_side(side, rank):
    errors = []
    for seed in range(5):
        rng = np.random.default_rng([seed, 9])
        tensor = parcpd.reconstruct((None, [rng.random((side, rank)) for _ in range(3)]))
        errors.append(parcpd.cp(tensor, rank, method="amdm", seed=seed, max_sweeps=100).rel_error)
    assert sorted(errors)[3] < 1e-8


@pytest.mark.parametrize(
    ("method", "fit", "condition"),
    [("als", 0.975, 5.5), ("amdm", 0.963, 5.4), ("hybrid", 0.975, 5.5)],
)
def test_amino_acids_give_the_published_figures(amino, method, fit, condition):
    result = parcpd.cp(spread_for_long(amino), 3, method=method)
    assert result.converged
    assert result.fit == pytest.approx(fit, abs=1e-3)
    assert parcpd.condition_number(result.model) == pytest.approx(condition, abs=0.1)


def test_the_hybrid_matches_als_at_a_lower_condition_number():
    figures = {"als": [], "hybrid": []}
    for seed in range(3):
        tensor = spread_for_long(low_rank((30, 30, 30), 8, seed, noise=0.01, collinearity=0.9))
        for method, rows in figures.items():
            result = parcpd.cp(tensor, 8, method=method, seed=seed, max_sweeps=100)
            rows.append((result.fit, parcpd.condition_number(result.model)))
    als, hybrid = (np.median(rows, axis=0) for rows in figures.values())
    assert hybrid[0] >= als[0]
    assert hybrid[1] < als[1]


@pytest.mark.parametrize("shape", [*SHAPES, (2, 3, 4, 3, 2, 3)])
def test_gradient_equals_its_definition(engine, shape):
    array, factors = low_rank(shape, 3, noise=0.5), gaussian_factors(shape, 4, seed=1)
    residual = full(factors) - array
    f, gradient = parcpd.gradient(spread(array), factors)
    assert f == pytest.approx((residual**2).sum() / 2, 1e-12)
    for mode, part in enumerate(gradient):
        np.testing.assert_allclose(part, einsum_mttkrp(residual, factors, mode), atol=1e-9)
    assert parcpd.gradient(spread(full(factors)), factors)[0] < 1e-24
    assert parcpd.gradient(spread(0 * array), factors)[0] == pytest.approx(
        (full(factors) ** 2).sum() / 2
    )


@pytest.mark.serial
@pytest.mark.parametrize("shape", [(50, 40), (90, 80, 100), (30, 9, 20, 50), (9,) * 6])
def test_gradient_takes_two_passes(monkeypatch, shape):
    from parcpd.kernels.dense.tree import DimensionTree

    made, make = [], DimensionTree._make_pass
    monkeypatch.setattr(DimensionTree, "_make_pass", lambda *a: made.append(1) or make(*a))
    monkeypatch.setattr("parcpd.data.blocks.residual_squares", None)
    parcpd.gradient(np.ones(shape), gaussian_factors(shape, 5))
    assert len(made) == 2


def test_opt_reaches_the_least_squares_fit():
    tensor = spread_for_long(low_rank((12, 11, 10), 3, noise=0.05, collinearity=0.7))
    opt, als = (parcpd.cp(tensor, 3, method=method) for method in ("opt", "als"))
    assert opt.converged
    assert opt.rel_error == pytest.approx(als.rel_error, 1e-6)
    assert opt.sweeps < als.sweeps


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda: Hybrid(-1), "threshold"),
        (lambda: Hybrid(3), "0 to the rank"),
        (lambda: Mahalanobis([None, None]), "2 metrics for 3 modes"),
        (lambda: Mahalanobis([None, np.eye(5), None]), "mode 1 has size 5"),
        (lambda: Mahalanobis([[1, 0, 1], None, None]), "not positive definite"),
        (lambda: Mahalanobis([np.ones((3, 3)), None, None]), "not positive definite"),
        (lambda: Mahalanobis([np.tri(3), None, None]), "not symmetric"),
        (lambda: Mahalanobis([np.ones((3, 2)), None, None]), "square"),
    ],
)
def test_bad_metrics_are_refused(method, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(low_rank((3, 4, 5), 2)), 2, method=method())


def weighted_error(array, model, matrices):
    residual = image = array - full(model.factors, model.weights)
    for matrix in matrices:
        image = np.tensordot(image, np.linalg.inv(matrix), (0, 0))
    return np.vdot(residual, image)


@pytest.mark.parametrize("correlated", [False, True])
def test_mahalanobis_starts_are_ranked_by_their_own_distance(monkeypatch, correlated):
    monkeypatch.setattr(covariance, "windows", lambda shape: windows(shape, 100))
    rng, array = np.random.default_rng(1), low_rank((8, 7, 6), 9)
    matrices = [np.eye(8), np.diag(np.geomspace(1, 1e3, 7)), np.eye(6)]
    if correlated:
        matrices[0] = np.cov(rng.standard_normal((8, 12)))
    options = {"method": Mahalanobis(matrices), "max_sweeps": 4}
    tensor = spread(array)
    errors = [parcpd.cp(tensor, 2, n_starts=n, **options) for n in range(1, 7)]
    errors = [weighted_error(array, result.model, matrices) for result in errors]
    assert (np.diff(errors) <= 1e-9).all()
    assert errors[-1] < errors[0]

    weights, factors = model = parcpd.cp(tensor, 2, **options).model
    found = covariance.Covariance(Observed(tensor), matrices).distance(
        weights / np.linalg.norm(array), tensor.layout.own_rows(factors)
    )
    zero = parcpd.CPModel(0 * weights, factors)
    expected = weighted_error(array, model, matrices) / weighted_error(array, zero, matrices)
    assert found**2 == pytest.approx(expected)
