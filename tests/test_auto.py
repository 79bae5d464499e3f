import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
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
from parcpd.data.create import as_tensor
from parcpd.data.observed import Observed
from parcpd.kernels.dense import multiply
from parcpd.parallel import memory
from parcpd.search import cores
from parcpd.solve.footprint import Footprint
from parcpd.terms import projection
from parcpd.terms.least_squares import LeastSquares
from parcpd.terms.tucker import compress


def term(tensor):
    return LeastSquares(Observed(tensor))


def phases(result):
    return list(dict.fromkeys(record.phase for record in result.history))


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5), st.sampled_from("CF"), st.data())
def test_multiplying_modes_equals_tensordot(engine, monkeypatch, shape, order, data):
    monkeypatch.setattr(multiply, "SLAB_BYTES", data.draw(st.sampled_from([8, 200, 1 << 20])))
    rng = np.random.default_rng(0)
    block = expected = np.asarray(rng.random(shape), order=order)
    modes = data.draw(st.sets(st.sampled_from(range(len(shape)))))
    matrices = {k: rng.random((shape[k], 1 + k % 3)) for k in modes}
    for k, matrix in matrices.items():
        expected = np.moveaxis(np.tensordot(expected, matrix, (k, 0)), -1, k)
    np.testing.assert_allclose(multiply.multiply_modes(block, matrices), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "sides"),
    [
        ((23, 19), (5, 5)),
        ((23, 19, 21), (5, 5, 5)),
        ((2, 30, 17), (2, 5, 5)),
        ((9, 11, 3, 10, 8), (5, 5, 3, 5, 5)),
    ],
)
def test_compression_keeps_a_low_rank_tensor(engine, shape, sides, order):
    array = np.asarray(low_rank(shape, 3), order=order)
    for mode in 0, -1:
        grid = [1] * len(shape)
        grid[mode] = WORLD.size
        tucker = compress(term(spread(array, grid=grid)), sides, np.random.default_rng(0))
        expanded = tucker.core
        for basis in tucker.gathered().bases:
            expanded = np.tensordot(expanded, basis, (0, 1))
        np.testing.assert_allclose(expanded, array / np.linalg.norm(array), atol=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "sides"), [((23, 19, 21), (5, 5, 5)), ((11, 10, 2, 9, 8), (3, 4, 2, 5, 5))]
)
def test_dividing_a_pass_among_processes_changes_nothing(monkeypatch, shape, sides, order):
    array = np.asarray(low_rank(shape, 3, noise=0.1), order=order)
    less = parcpd.CPModel(np.full(2, 1e-3), gaussian_factors(shape, 2))

    def core(tensor):
        own = less.weights, tensor.layout.own_rows(less.factors)
        return compress(term(tensor), sides, np.random.default_rng(0), less=own).core

    expected = core(as_tensor(array))
    for name, value in ("SUMMAND_BYTES", 0), ("SUMMAND_FRACTION", 0), ("PIECE_BYTES", 2000):
        monkeypatch.setattr(projection, name, value)
    first = 2 if WORLD.size == 4 else WORLD.size
    for second in 1, 2:
        grid = [first] + [1] * (len(shape) - 1)
        grid[second] = WORLD.size // first
        np.testing.assert_allclose(core(spread(array, grid=grid)), expected, atol=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_large_tensor_takes_a_few_sweeps(noise, dtype):
    array = low_rank((170, 160, 150), 8, noise=noise, collinearity=0.9).astype(dtype)
    result = parcpd.cp(parcpd.distribute(array), 8)
    assert result.converged
    assert phases(result)[0] == "core"
    assert result.sweeps < 12
    assert result.rel_error < max(noise, 1e-10, 10 * np.finfo(dtype).eps)
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-9, abs=1e-15)
    assert result.agreeing_starts == result.n_starts >= 2


def test_the_polish_recovers_what_compression_lost(eager_compression, monkeypatch):
    factors = gaussian_factors((40, 41, 42), 4)
    array, lossy = full(factors), full([factor[:, :3] for factor in factors])

    def compress_without_one_component(target, *arguments):
        tucker = compress(term(spread(lossy)), *arguments)
        kept = np.linalg.norm(lossy) / target.norm
        return type(tucker)(tucker.layout, tucker.core * kept, tucker.bases, 1 - kept**2)

    monkeypatch.setattr(cores, "compress", compress_without_one_component)
    result = parcpd.cp(spread(array), 4)
    assert phases(result) == ["core", "polish"]
    assert result.history[0].rel_error > 0.1
    assert result.rel_error < 1e-10


@pytest.mark.parametrize("sweeps", [1, 2, 5])
def test_the_history_is_true_through_compression(eager_compression, sweeps):
    array = low_rank((40, 41, 42), 4, noise=0.2)
    result = parcpd.cp(spread(array), 4, tol=0, max_sweeps=sweeps)
    assert result.sweeps == sweeps
    assert result.history[-1].rel_error == pytest.approx(true_error(array, result.model), 1e-9)


def test_the_best_model_seen_is_returned():
    array = np.random.default_rng(0).standard_normal((9, 8, 7))
    result = parcpd.cp(spread(array), 6, n_starts=1, max_sweeps=8)
    errors = [record.rel_error for record in result.history]
    assert min(errors) < errors[-1]
    assert true_error(array, result.model) == pytest.approx(min(errors))


@pytest.mark.parametrize(
    ("method", "n_starts"), [("auto", None), ("auto", 5), ("als", 5), ("opt", 3)]
)
def test_starts_do_not_depend_on_who_runs_them(method, n_starts):
    array = low_rank((10, 11, 12), 9, noise=0.01, collinearity=0.2)
    options = {"method": method, "n_starts": n_starts, "max_sweeps": 60}
    alone = parcpd.cp(array, 3, **options)
    for tensor in parcpd.distribute(array), spread_for_long(array):
        result = parcpd.cp(tensor, 3, **options)
        assert distance(result.model, alone.model) < 1e-6
        assert (result.n_starts, result.agreeing_starts) == (alone.n_starts, alone.agreeing_starts)
    assert alone.n_starts == n_starts or alone.n_starts >= 5


def test_more_starts_find_a_better_minimum_and_disagree():
    array = low_rank((20, 20, 20), 12)
    single = [parcpd.cp(array, 2, method="als", seed=seed).rel_error for seed in range(4)]
    several = parcpd.cp(parcpd.distribute(array), 2, method="als", n_starts=24)
    assert several.rel_error <= min(single) + 1e-8 < max(single) - 1e-3
    assert 1 <= several.agreeing_starts < several.n_starts == 24


def test_a_given_start_is_refined_not_replaced():
    array = low_rank((9, 8, 7), 3, noise=0.1)
    first = parcpd.cp(spread_for_long(array), 3)
    again = parcpd.cp(spread_for_long(array), 3, init=first.model)
    assert phases(first)[-1] == "momentum"
    assert phases(again) == ["momentum"]
    assert (again.n_starts, again.degenerate) == (1, False)
    assert again.rel_error <= first.rel_error + 1e-14


def test_limits_end_a_search_that_is_spread_over_processes():
    tensor = parcpd.distribute(np.random.default_rng(0).random((9, 8, 7)))
    result = parcpd.cp(tensor, 5, n_starts=10**6, max_seconds=0.05)
    assert "max_seconds" in result.stop_reason
    assert result.rel_error < 1


def test_a_tensor_is_compressed_only_if_there_is_room(eager_compression, monkeypatch):
    tensor = spread(low_rank((7, 7, 7, 7, 28), 3, noise=0.01))
    footprint = Footprint(tensor.shape, 8, 3, searches=True, spectral=True, whole_copies=1)
    sweeps_alone = footprint.bytes_on(tensor.grid)
    for limit, compressed in (2 * sweeps_alone, True), (sweeps_alone, False):
        monkeypatch.setattr(memory, "memory_per_process", lambda group, size=limit: size)
        result = parcpd.cp(tensor, 3, n_starts=1)
        assert (result.history[0].phase == "core") == compressed
        assert result.rel_error < 0.0101


@pytest.mark.skipif(WORLD.size == 1, reason="needs processes that can disagree")
def test_copies_of_a_small_tensor_are_all_compressed_or_none(eager_compression, monkeypatch):
    needs = {"searches": True, "adds_starts": True, "spectral": True, "whole_copies": 1}
    sweeps_alone = Footprint((30, 31, 32), 8, 3, **needs).bytes_on((1, 1, 1))
    limit = sweeps_alone if WORLD.rank == 1 else 1e12
    monkeypatch.setattr(memory, "memory_per_process", lambda group: limit)
    monkeypatch.setattr("parcpd.terms.tucker.shrinkage", lambda *arguments: 1.01)
    result = parcpd.cp(parcpd.distribute(low_rank((30, 31, 32), 3, noise=0.01)), 3)
    assert "core" not in phases(result)
    assert result.rel_error < 0.0101


@pytest.mark.parametrize("method", ["als", "auto"])
def test_the_stop_is_the_winners_own_when_a_loser_runs_out_of_sweeps(method):
    array, seen = low_rank((12, 11, 10), 3, seed=1, collinearity=0.3), []
    options = {"method": method, "n_starts": 8}
    parcpd.cp(array, 3, callback=seen.append, **options)
    lengths = sorted({record.start: record.sweep for record in seen}.values())
    assert lengths[0] < lengths[-1] - 1
    result = parcpd.cp(parcpd.distribute(array), 3, max_sweeps=lengths[-1] - 1, **options)
    assert result.converged


@pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_matrix_above_its_rank_converges_to_its_singular_vectors(noise):
    array = low_rank((30, 20), 2, noise=noise)
    result = parcpd.cp(parcpd.distribute(array), 5)
    assert (result.converged, result.degenerate) == (True, False)
    assert "not unique" in result.warnings[0]
    values = np.linalg.svd(array, compute_uv=False)
    np.testing.assert_allclose(result.model.weights, values[:5], atol=1e-3 * values[0])
