"""Constraints on whole columns, against SciPy's solvers, their definitions and TensorLy."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression, minimize
from support import distance, full, low_rank, spread, spread_for_long, true_error

import parcpd
from parcpd import L1, InputError, NonNegative, Orthogonal, Smooth, Unimodal
from parcpd.solve.columns import Shaped
from parcpd.solve.unimodal import unimodal
from parcpd.terms.least_squares import System

SHAPE = (9, 23, 8)
pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")


class Rising:
    def project(self, column):
        return isotonic_regression(column).x


class Own:
    def __init__(self, project):
        self.project = project


def has_one_peak(A):
    return all(
        (np.diff(a[: a.argmax() + 1]) >= 0).all() and (np.diff(a[a.argmax() :]) <= 0).all()
        for a in A.T
    )


HOLDS = {
    NonNegative: lambda A: A.min() >= 0,
    Unimodal: has_one_peak,
    Orthogonal: lambda A: np.allclose(A.T @ A, np.eye(A.shape[1]), 0, 1e-13),
    Rising: lambda A: (np.diff(A, axis=0) >= 0).all(),
}
LISTS = [
    [Unimodal()], [Unimodal(), NonNegative()], [Orthogonal()], [Orthogonal(), NonNegative()],
    [Smooth(3)], [Smooth(100), NonNegative()], [L1(0.05)], [L1(0.05), NonNegative()],
    [Smooth(3), L1(0.05), Unimodal(), NonNegative()],
    [Rising()], [Rising(), NonNegative(), Smooth(1)],
]  # fmt: skip
each_list = pytest.mark.parametrize(
    "listed", LISTS, ids=lambda listed: "+".join(type(each).__name__ for each in listed)
)


def planted(listed, noise=0.1, shape=SHAPE):
    """A tensor whose middle mode meets those constraints, and its model."""
    rng, kinds = np.random.default_rng(4), set(map(type, listed))
    place = np.linspace(0, 1, shape[1])[:, None] - [0.2, 0.5, 0.8]
    middle = np.maximum(1 - (place / (0.14 if Orthogonal in kinds else 0.3)) ** 2, 0)
    middle = middle.cumsum(axis=0) if Rising in kinds else middle
    factors = [rng.normal(size=(shape[0], 3)), middle, rng.normal(size=(shape[2], 3))]
    norms = (
        np.linalg.norm(factors[0], axis=0)
        * np.linalg.norm(middle, axis=0)
        * np.linalg.norm(factors[2], axis=0)
    )
    model = norms, [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    return full(factors) + noise * full(factors).std() * rng.normal(size=shape), model


def objective(array, model, listed):
    weights, factors = model
    columns = factors[1] * weights
    smooth, l1 = (sum(c.strength for c in listed if type(c) is kind) for kind in (Smooth, L1))
    penalty = smooth * np.sum(np.diff(columns, 2, axis=0) ** 2)
    penalty += l1 * np.sum(np.abs(columns).sum(axis=0) ** 2) / len(columns)
    return (np.nansum((array - full(factors, weights)) ** 2) + penalty) / 2


def assert_hold(listed, A):
    assert all(HOLDS[type(each)](A) for each in listed if type(each) in HOLDS)


@each_list
@pytest.mark.parametrize("missing", [0, 0.1, 0.4])
def test_a_fit_meets_them_and_beats_the_planted_model(listed, missing):
    array, model = planted(listed)
    array[np.random.default_rng(0).random(SHAPE) < missing] = np.nan
    result = parcpd.cp(spread_for_long(array), 3, constraints={1: listed}, n_starts=2, tol=1e-7)
    assert_hold(listed, result.model.factors[1])
    assert result.objective == pytest.approx(objective(array, result.model, listed), 1e-10)
    assert result.objective < objective(array, model, listed)
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-9)


@each_list
@pytest.mark.parametrize("sweeps", [0, 1, 8])
def test_sweeps_descend_and_match_one_process_at_any_scale(listed, sweeps):
    array = planted(listed)[0]
    options = {"constraints": {1: listed}, "method": "als", "tol": 0, "max_sweeps": sweeps}
    alone = parcpd.cp(array, 3, **options)
    assert_hold(listed, alone.model.factors[1])
    assert (np.diff([each.loss for each in alone.history if each.phase == "als"]) < 1e-12).all()
    for scale in 1e-170, 1e160:
        weights, factors = parcpd.cp(spread(array * scale), 3, **options).model
        assert distance(alone.model, (weights / scale, factors)) < 1e-8


@each_list
def test_the_default_fit_changes_only_its_weights_with_the_scale(listed):
    array = planted(listed)[0]
    small, large = (
        parcpd.cp(array * s, 3, constraints={1: listed}, n_starts=1).model for s in (1e-6, 1e6)
    )
    np.testing.assert_allclose(large.weights, small.weights * 1e12, 1e-6)
    np.testing.assert_allclose(np.vstack(large.factors), np.vstack(small.factors), atol=1e-6)


@each_list
def test_degenerate_tensors_and_starts(listed):
    ones, blank = np.ones((2, 4, 3)), planted(listed)[0]
    blank[2], blank[:, 7] = 0, np.nan
    start = None, [np.ones((n, 3)) * [0, 1, 1] for n in SHAPE]
    for array, rank, options in (
        (ones, 2, {}),
        (blank, 3, {"init": start}),
        (blank, 3, {"init": "svd"}),
    ):
        result = parcpd.cp(
            spread(array), rank, constraints={1: listed}, n_starts=1, max_sweeps=8, **options
        )
        assert_hold(listed, result.model.factors[1])
        assert result.objective == pytest.approx(objective(array, result.model, listed), abs=1e-9)
        assert result.rel_error < 0.9


@pytest.mark.parametrize("listed", [LISTS[1], LISTS[2], LISTS[5]])
def test_they_hold_through_a_core_and_a_checkpoint(eager_compression, folder, listed):
    array, model = planted(listed, shape=(40, 45, 38))
    options = {"constraints": {1: listed}, "n_starts": 2, "tol": 1e-7}
    parcpd.cp(spread(array), 3, checkpoint=folder / "c", max_seconds=0, **options)
    result = parcpd.cp(spread(array), 3, checkpoint=folder / "c", **options)
    assert result.history[0].phase == "core"
    assert_hold(listed, result.model.factors[1])
    assert result.objective == pytest.approx(objective(array, result.model, listed), 1e-9)
    assert result.objective < objective(array, model, listed)
    with pytest.raises(InputError, match="was made with constraints"):
        parcpd.cp(spread(array), 3, checkpoint=folder / "c", n_starts=2)


@pytest.mark.parametrize("listed", [LISTS[1], LISTS[2], LISTS[4]])
def test_scores_and_refits_keep_them(listed):
    array = planted(listed)[0]
    result = parcpd.cp(array, 3, constraints={1: listed}, ridge=0.01, tol=1e-13, n_starts=1)
    scores = parcpd.project(result, spread(array[:4])).model.scores()
    np.testing.assert_allclose(scores, result.model.scores()[:4], atol=1e-4)
    for refit in parcpd.bootstrap(spread_for_long(array), result, n=2).models:
        assert_hold(listed, refit.factors[1])
        assert 0.9 < parcpd.factor_match_score(refit, result, skip_modes=[0]) < 1 - 1e-6


@given(length=st.integers(1, 12), seed=st.integers(0, 999), nonnegative=st.booleans())
def test_unimodal_regression_is_the_best_of_all_splits(length, seed, nonnegative):
    rng = np.random.default_rng(seed)
    target, weights = rng.normal(size=length), rng.gamma(1, 1, length) + 0.01

    def at(split):
        rising = isotonic_regression(target[:split], weights=weights[:split]).x
        falling = isotonic_regression(target[split:], weights=weights[split:], increasing=False).x
        return np.concatenate([rising, falling]).clip(0 if nonnegative else None)

    found = unimodal(target, weights, nonnegative)
    assert has_one_peak(found[:, None])
    least = min(weights @ (at(split) - target) ** 2 for split in range(length + 1))
    assert weights @ (found - target) ** 2 == pytest.approx(least)


@pytest.mark.parametrize(
    ("smooth", "l1", "nonnegative"), list(product([0, 0.3, 300], [0, 0.5], [0, 1]))
)
def test_a_column_ends_at_the_optimum_of_its_convex_problem(smooth, l1, nonnegative):
    rng = np.random.default_rng(0)
    z, target = rng.gamma(2, 1, 30), np.sin(np.arange(30) / 4) + rng.normal(0, 0.3, 30)

    def total(parts):
        a = parts[:30] - parts[30:]
        return (
            z @ (a - target) ** 2 + smooth * np.sum(np.diff(a, 2) ** 2) + l1 / 30 * parts.sum() ** 2
        )

    bounds = [(0, None)] * 30 + [(0, 0 if nonnegative else None)] * 30
    reference = minimize(
        total, np.zeros(60), bounds=bounds, method="SLSQP", tol=1e-13, options={"maxiter": 900}
    )
    penalty, A = Shaped(nonnegative, smooth=smooth, l1=l1), np.ones((30, 1))
    for _ in range(60):
        A = penalty.solve(System(z[:, None, None], (z * target)[:, None]), np.ones(1), A)
    assert total(np.concatenate([A.clip(0), -A.clip(None, 0)])[:, 0]) <= reference.fun + 1e-6


@pytest.mark.serial
def test_no_worse_than_tensorly_on_real_data(amino):
    from tensorly.decomposition import constrained_parafac

    array = amino[:, ::4, ::2]
    theirs = constrained_parafac(
        array, 3, 30, random_state=0, non_negative=[True, False, False], unimodality={1: True}
    )
    ours = parcpd.cp(array, 3, nonnegative=[0], constraints={1: Unimodal()}, n_starts=1)
    assert ours.rel_error <= true_error(array, theirs)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({2: Orthogonal()}, "mode 2 has length 2, so it cannot have 3 orthogonal columns"),
        ({0: [Orthogonal(), Unimodal()]}, "mode 0 cannot be both Orthogonal and Unimodal"),
        ({2: Smooth(1)}, "mode 2 has length 2"),
        ({1: [NonNegative(), Own(lambda a: np.minimum(a, 0))]}, "mode 1 contradict each other"),
        ({1: Own(lambda a: a.clip(0, 1))}, "any positive multiple"),
        ({1: Own(lambda a: a[1:])}, "must give 5 finite numbers"),
        ({3: Unimodal()}, "constraints names mode 3"),
        ({0: Unimodal}, r"write Unimodal\(...\)"),
        ({0: "smooth"}, "there is no constraint 'smooth'"),
        ({0: "l1:-1"}, "at least 0"),
        ({0: 3}, "has a method project"),
        ([Unimodal()], "a dict by mode"),
    ],
)
def test_bad_constraints_are_refused_in_words(constraints, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(low_rank((6, 5, 2), 2)), 3, constraints=constraints)


def test_other_methods_and_fixed_factors_that_break_them_are_refused():
    array, model = planted([])
    with pytest.raises(InputError, match="does not support such constraints"):
        parcpd.cp(spread(array), 3, constraints={1: Unimodal()}, method="amdm")
    with pytest.raises(InputError, match="fixed mode 0 is ruled out"):
        parcpd.cp(spread(array), 3, constraints={0: Unimodal()}, init=model, fixed_modes=0)
