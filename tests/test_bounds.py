"""What the default method does where no best model exists, and how much it spends."""

import numpy as np
import pytest
from support import distance, full, gaussian_factors, low_rank, spread_for_long, true_error

import parcpd
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE
from parcpd.search.policy import POLICY
from parcpd.terms.compressed import Compressed
from parcpd.terms.tucker import Tucker
from scripts.reliability.ablation import ABLATIONS
from scripts.reliability.cases import CASES


def near_border(noise):
    """Of rank 3, but a limit of tensors of rank 2."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 9, 1))
    array = full([a, a, b]) + full([a, b, a]) + full([b, a, a])
    return array + noise * array.std() * rng.standard_normal(array.shape)


def size(array, result):
    return np.linalg.norm(result.model.weights) / np.nansum(array**2) ** 0.5


@pytest.mark.serial
def test_diverging_components_are_bounded_at_nearly_the_error_of_als():
    array = near_border(0.2)
    result = parcpd.cp(array, 2)
    free = parcpd.cp(array, 2, method="als", init=result.model, tol=0, max_sweeps=3000)
    assert result.bounded and result.degenerate and "bounded" in result.stop_reason
    assert not free.bounded
    assert size(array, result) < min(6, size(array, free))
    assert free.rel_error < result.rel_error < 1.003 * free.rel_error
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-9)


def test_the_bounded_model_does_not_depend_on_the_processes():
    array = near_border(0.2)
    alone, together = (parcpd.cp(X, 2, n_starts=2) for X in (array, spread_for_long(array)))
    assert together.bounded
    assert distance(together.model, alone.model) < 1e-3


@pytest.mark.serial
def test_a_bound_that_costs_too_much_is_not_applied_and_the_fit_warns(policy):
    policy(bound_cost=1e-7)
    with pytest.warns(parcpd.FitWarning, match="grow and cancel"):
        result = parcpd.cp(near_border(0.2), 2, n_starts=2)
    assert (result.bounded, result.degenerate, result.converged) == (False, True, False)
    assert "diverging" in result.stop_reason
    assert result.sweeps < 5000


@pytest.mark.serial
def test_large_components_that_truly_cancel_are_left_alone():
    factors = gaussian_factors((12, 11, 10), 2, collinearity=0.98)
    array = full(factors, np.array([1.0, -1.0]))
    result = parcpd.cp(array, 2)
    assert size(array, result) > POLICY.cancelling_size
    assert result.rel_error < 1e-10
    assert not result.bounded


@pytest.mark.serial
@pytest.mark.parametrize("nonnegative", [False, True])
def test_an_optimum_that_exists_is_returned_without_bias(nonnegative):
    rng = np.random.default_rng(0)
    array = full([rng.random((n, 3)) for n in (12, 11, 10)]) + rng.normal(0, 0.03, (12, 11, 10))
    result = parcpd.cp(array, 3, nonnegative=nonnegative, n_starts=3)
    onward = {"init": result.model, "tol": 0, "max_sweeps": 1000, "nonnegative": nonnegative}
    assert not result.bounded
    assert result.rel_error < (1 + 1e-6) * parcpd.cp(array, 3, method="als", **onward).rel_error


@pytest.mark.serial
def test_a_component_that_lies_in_the_gaps_is_named():
    array = low_rank((8, 9, 10), 1, noise=0.01)
    array[:4, :4, :4] = np.nan
    hidden = [np.r_[np.ones(4), np.full(n - 4, 1e-4)][:, None] for n in array.shape]
    factors = [
        np.hstack(pair) for pair in zip(gaussian_factors(array.shape, 1), hidden, strict=True)
    ]
    with pytest.warns(parcpd.FitWarning, match="component 0 lies in the gaps"):
        parcpd.cp(array, 2, init=parcpd.CPModel([1, 30], factors), max_sweeps=1)


@pytest.mark.serial
@pytest.mark.parametrize("tol", [1e-9, 1e-6])
@pytest.mark.parametrize(("rank", "least"), [(2, 0.94122), (3, 0.92156)])
def test_microbiome_data_with_gaps_get_a_bounded_model(data, rank, least, tol):
    tensor = parcpd.load(data / "shao2019.nc")
    result = parcpd.cp(tensor, rank, tol=tol, n_starts=3)
    assert result.bounded
    assert size(tensor.gather(), result) < 3
    assert result.rel_error < 1.003 * least


@pytest.mark.serial
def test_effort_buys_starts(policy):
    policy(small_work=2e9, rugged_work=1)
    array = np.random.default_rng(0).standard_normal((9, 8, 7))
    low, high = (parcpd.cp(array, 2, effort=effort) for effort in (1, 4))
    assert 2 <= low.n_starts < high.n_starts


@pytest.mark.parametrize("effort", [0, -1, float("nan"), "high"])
def test_a_bad_effort_is_refused(effort):
    with pytest.raises(parcpd.InputError, match="effort"):
        parcpd.cp(np.ones((3, 3, 3)), 1, effort=effort)


@pytest.mark.parametrize("seed", range(2))
def test_a_faint_component_survives_compression(eager_compression, seed):
    factors = [f / np.linalg.norm(f, axis=0) for f in gaussian_factors((60, 55, 50), 4, seed)]
    array = full(factors, np.array([1, 0.5, 0.2, 0.012]))
    array += 0.1 * array.std() * np.random.default_rng(seed).standard_normal(array.shape)
    result = parcpd.cp(parcpd.distribute(array), 4)
    assert result.shared_core
    for planted, found in zip(factors, result.model.factors, strict=True):
        assert abs(planted[:, 3] @ found[:, 3]) > 0.9


@pytest.mark.serial
def test_an_offset_does_not_leak_into_the_gaps():
    rng = np.random.default_rng(0)
    array = low_rank((100, 8, 6), 3, noise=0.05) + 1000
    array = np.where(rng.random((100, 1, 6)) < 0.1, np.nan, array)
    spread = np.nanstd(array) / 1000
    assert parcpd.cp(array, 4, n_starts=4).rel_error < 0.05 * spread


def test_a_compressed_term_is_least_squares_on_the_expanded_core():
    rng = np.random.default_rng(0)
    bases = [np.linalg.qr(rng.standard_normal((n, 3)))[0] for n in (7, 6, 5)]
    core = rng.standard_normal((3, 3, 3))
    core /= np.linalg.norm(core)
    array = np.einsum("abc,ia,jb,kc->ijk", core, *bases)
    term, factors = (
        Compressed(Tucker(Grid(ALONE, array.shape), core, bases, 0)),
        gaussian_factors(array.shape, 2),
    )
    factors, weights = [f / np.linalg.norm(f, axis=0) for f in factors], np.array([0.3, 0.1])
    expected = np.einsum("ijk,ir,kr->jr", array, factors[0], factors[2])
    np.testing.assert_allclose(term.mttkrp(1, factors), expected)
    assert term.error(weights, factors) == pytest.approx(true_error(array, (weights, factors)))


def test_every_threshold_has_a_case_that_needs_it():
    assert set(ABLATIONS) == set(vars(POLICY))
    assert {name for _, name in ABLATIONS.values()} <= set(CASES)


@pytest.mark.serial
@pytest.mark.parametrize("tol", [1e-9, 1e-6])
def test_divergence_is_seen_at_any_tolerance_and_from_a_bounded_start(tol):
    array = near_border(0.2)
    result = parcpd.cp(array, 2, tol=tol, n_starts=1)
    assert result.bounded
    assert parcpd.cp(array, 2, tol=tol, init=result.model).bounded
