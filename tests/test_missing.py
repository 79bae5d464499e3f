import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    WORLD,
    distance,
    einsum_mttkrp,
    full,
    gaussian_factors,
    low_rank,
    spread,
    true_error,
)

import parcpd
from parcpd import InputError
from parcpd.api.options import METHODS
from parcpd.data import blocks, missing
from parcpd.data.missing import find_missing
from parcpd.kernels.khatri_rao import khatri_rao
from parcpd.parallel import memory
from parcpd.solve.footprint import Footprint
from parcpd.terms import incomplete

pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
FRACTIONS = [0.05, 0.3]  # imputed, and a system per row


def with_gaps(array, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(array.shape) < fraction, np.nan, array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(12, 11), (9, 8, 7), (5, 2, 6, 7)])
def test_one_sweep_solves_each_rows_own_problem(engine, monkeypatch, shape, order):
    array = np.asarray(with_gaps(low_rank(shape, 3, noise=0.2), 0.3), order=order)
    start = gaussian_factors(shape, 3, seed=1)
    factors = list(start)
    for n in range(array.ndim):
        design = khatri_rao(factors[:n] + factors[n + 1 :])
        rows = np.moveaxis(array, n, 0).reshape(shape[n], -1)
        factors[n] = np.array([np.linalg.lstsq(design[r == r], r[r == r])[0] for r in rows])
    for pair_bytes in incomplete.PAIR_BYTES, 1:
        monkeypatch.setattr(incomplete, "PAIR_BYTES", pair_bytes)
        result = parcpd.cp(spread(array), 3, method="als", init=(None, start), max_sweeps=1)
        assert distance(result.model, (np.ones(3), factors)) < 1e-8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fraction", FRACTIONS)
def test_hidden_values_do_not_matter(method, fraction):
    holed = with_gaps(low_rank((9, 8, 7), 2, noise=0.1), fraction)
    mask, options = ~np.isnan(holed), {"method": method, "max_sweeps": 6, "n_starts": 2}
    expected = parcpd.cp(holed, 2, **options)
    assert expected.missing == (~mask).sum()
    assert expected.rel_error == pytest.approx(true_error(holed, expected.model))
    for hidden, kind in (0, bool), (1e6, int), (np.nan, float), (np.inf, np.uint8):
        array = np.where(mask, holed, hidden)
        for tensor in spread(array), parcpd.distribute(array):
            given = mask.astype(kind) if hidden else parcpd.distribute(mask, grid=tensor.grid)
            result = parcpd.cp(tensor, 2, mask=given, **options)
            assert distance(result.model, expected.model) < 1e-9
            np.testing.assert_array_equal(tensor.block, array[tensor.slices])
    as_masked_array = np.ma.array(np.where(mask, holed, 1e6), mask=~mask)
    for tensor in as_masked_array, spread(as_masked_array):
        assert distance(parcpd.cp(tensor, 2, **options).model, expected.model) < 1e-9


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("fraction", FRACTIONS)
def test_the_error_is_over_observed_entries_and_never_rises(engine, fraction, dtype, nonnegative):
    array = with_gaps(np.abs(low_rank((12, 11, 10), 3, noise=0.1)), fraction).astype(dtype)
    array.flags.writeable = False
    for tensor in array, spread(array):
        result = parcpd.cp(tensor, 3, method="als", nonnegative=nonnegative, max_sweeps=15)
        errors, true = (
            [record.rel_error for record in result.history],
            true_error(array, result.model),
        )
        assert (np.diff(errors) < 0).all()
        assert result.rel_error == pytest.approx(true, 1e-9)
        assert errors[-1] == pytest.approx(true, 1e-5)


@pytest.mark.parametrize("scale", [1, 1e160])
@pytest.mark.parametrize("fraction", [0.05, 0.7])
def test_the_missing_entries_of_an_exact_tensor_are_recovered(engine, fraction, scale):
    array = scale * low_rank((20, 19, 18), 3, collinearity=0.5)
    result = parcpd.cp(parcpd.distribute(with_gaps(array, fraction)), 3)
    assert result.converged
    assert true_error(array, result.model) < 1e-10


@pytest.mark.parametrize("copied", [True, False], ids=["whole", "float32 tiles"])
@pytest.mark.parametrize(("fraction", "order"), [(0.1, "C"), (0.4, "F")])
def test_scattered_gaps_do_not_hide_a_weak_component_from_the_core(
    eager_compression, monkeypatch, fraction, order, copied
):
    if not copied:
        monkeypatch.setattr(blocks, "WHOLE_COPY_BYTES", 0)
    factors = gaussian_factors((71, 60, 53), 3)
    clean = full(factors, np.array([1, 0.5, 0.01]))
    noise = 1e-3 * clean.std() * np.random.default_rng(1).standard_normal(clean.shape)
    array = np.asarray(with_gaps(clean + noise, fraction), order=order)
    result = parcpd.cp(parcpd.distribute(array), 3)
    assert result.history[0].phase == "core"
    assert result.sweeps < 10
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-9)
    assert true_error(clean, result.model) < 1e-4


@pytest.mark.serial
def test_scattered_gaps_do_not_hide_narrow_peaks_from_the_core(eager_compression):
    rng = np.random.default_rng(1)
    offsets = [np.arange(n)[:, None] - rng.uniform(0, n, 3) for n in (40, 40, 38, 39)]
    peaks = [np.exp(-((offset / rng.uniform(1.5, 7, 3)) ** 2)) for offset in offsets]
    clean = full([f / np.linalg.norm(f, axis=0) for f in peaks], np.array([1, 0.03, 0.001]))
    result = parcpd.cp(with_gaps(clean, 0.05), 3)
    assert result.history[0].phase == "core"
    assert result.rel_error < 1e-9


@pytest.mark.serial
def test_a_fit_needs_room_for_the_masks_partial_results(eager_compression, monkeypatch):
    tensor = parcpd.distribute(with_gaps(low_rank((40, 41, 42), 6, noise=0.01), 0.3))
    sweeps = Footprint(tensor.shape, 8, 6, spectral=True, incomplete=True).bytes_on(tensor.grid)
    partial = 8 * 21 * 40 * 41  # 21 pairs of columns, with one mode contracted
    for limit, compressed in (sweeps + 9 * partial, True), (sweeps + partial // 2, False):
        monkeypatch.setattr(memory, "memory_per_process", lambda group, size=limit: size)
        with contextlib.nullcontext() if compressed else pytest.raises(InputError, match="memory"):
            assert parcpd.cp(tensor, 6, n_starts=1, max_sweeps=1).history[0].phase == "core"


def test_the_masked_entries_of_a_mask_are_missing():
    mask = np.ma.array(np.ones((3, 4, 5)), mask=np.arange(60) < 7)
    assert parcpd.cp(spread(low_rank((3, 4, 5), 2)), 1, mask=mask, max_sweeps=1).missing == 7


def test_a_band_of_gaps_does_not_show_in_the_core(eager_compression):
    array = low_rank((60, 61, 62), 3, noise=0.01)
    array[:, np.abs(np.subtract.outer(np.arange(61), np.arange(62))) < 8] = np.nan
    result = parcpd.cp(parcpd.distribute(array), 3)
    assert result.history[0].phase == "core"
    assert result.history[0].rel_error < 0.0102
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-9)


@pytest.mark.serial
@given(st.integers(1, 700), st.integers(0, 200))
def test_neighbouring_gaps_are_counted_across_pieces(monkeypatch, count, stride):
    monkeypatch.setattr(missing, "PIECE_ENTRIES", 16)
    flags = np.random.default_rng(count).random(count + stride) < 0.4
    expected = flags[:count].sum(), (flags[:count] & flags[stride:]).sum()
    assert missing._gaps_and_pairs(missing.marks_of(flags), count, stride) == expected


@pytest.mark.parametrize("order", "CF")
def test_gaps_in_fibres_are_told_from_scattered_ones(order):
    array = np.asarray(with_gaps(np.ones((45, 31, 29)), 0.05), order=order)
    assert find_missing(spread(array)).scattered
    for mode in range(3):
        fibres = array.copy("K")
        np.moveaxis(fibres, mode, 2)[::7, ::5] = np.nan
        assert not find_missing(spread(fibres)).scattered


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fraction", [0, 0.3])
def test_an_unobserved_slice_is_named_and_zero(method, fraction):
    array = with_gaps(low_rank((9, 8, 7), 2), fraction)
    array[:, 5] = np.nan
    result = parcpd.cp(spread(array), 2, method=method, max_sweeps=10, n_starts=2)
    assert "slice 5 of mode 1" in result.warnings[0]
    np.testing.assert_array_equal(result.model.factors[1][5], 0)


def test_an_inverted_mask_is_called_out(recwarn):
    array = low_rank((9, 8, 7), 2)
    result = parcpd.cp(spread(array), 2, mask=np.isnan(with_gaps(array, 0.1)), max_sweeps=1)
    assert "inverted" in result.warnings[0]
    assert WORLD.rank > 0 or "inverted" in str(recwarn.pop(parcpd.FitWarning).message)


def test_the_gradient_leaves_missing_entries_out():
    array, factors = with_gaps(low_rank((9, 8, 7), 2), 0.4), gaussian_factors((9, 8, 7), 3, seed=1)
    residual = np.nan_to_num(full(factors) - array)
    f, gradient = parcpd.gradient(spread(array), factors)
    assert f == pytest.approx((residual**2).sum() / 2)
    for mode, part in enumerate(gradient):
        np.testing.assert_allclose(part, einsum_mttkrp(residual, factors, mode), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((3, 4))}, "shape 3x4,"),
        ({"mask": np.zeros((3, 4, 5))}, "every entry"),
        ({"mask": np.full((3, 4, 5), 0.5)}, "not 0.5"),
        ({"mask": np.full((3, 4, 5), np.nan)}, "not nan"),
        ({"method": parcpd.Mahalanobis([np.eye(3) + 0.5, None, None])}, "diagonal"),
    ],
)
def test_bad_masks_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(with_gaps(low_rank((3, 4, 5), 2), 0.1)), 2, **options)


@pytest.mark.serial
@pytest.mark.parametrize("method", ["auto", "hybrid"])
def test_nonnegative_amdm_stays_bounded_with_many_gaps(method):
    array = with_gaps(np.abs(low_rank((12, 11, 10), 2, noise=0.1)), 0.7)
    for seed in range(6):
        options = {"nonnegative": True, "n_starts": 3, "max_sweeps": 30, "seed": seed}
        result = parcpd.cp(array, 8, method=method, **options)
        assert result.rel_error == pytest.approx(true_error(array, result.model))
        assert max(record.size for record in result.history) < 1e12


def test_a_warning_made_an_error_is_raised_on_every_process():
    array = low_rank((9, 8, 7), 2)
    array[:, 5] = np.nan
    with (
        warnings.catch_warnings(action="error", category=parcpd.FitWarning),
        pytest.raises((parcpd.FitWarning, RuntimeError), match="slice 5"),
    ):
        parcpd.cp(spread(array), 2)


@pytest.mark.skipif(WORLD.size == 1, reason="one process has one grid")
def test_a_mask_on_another_grid_is_refused():
    tensor = parcpd.distribute(low_rank((30, 4, 5), 2))
    mask = parcpd.distribute(np.ones(tensor.shape), grid=(1, WORLD.size, 1))
    with pytest.raises(InputError, match="tensor's grid"):
        parcpd.cp(tensor, 2, mask=mask)
