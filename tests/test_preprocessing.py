"""Centring and scaling against NumPy's, and scoring new samples."""

import tracemalloc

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
    on_root,
    spread,
    true_error,
    whole,
)

import parcpd
from parcpd import Axis, InputError
from parcpd.data import blocks

SHAPE = (13, 10, 7)
SWEEPS = {"method": "als", "tol": 0, "max_sweeps": 5}


def measured(missing=0.0, shape=SHAPE, seed=0):
    rng = np.random.default_rng(seed)
    array = (low_rank(shape, 2, seed, 0.1) + 5) * rng.uniform(1, 30, shape[-1])
    return np.where(rng.random(shape) < missing, np.nan, array)


def by_numpy(array, center, scale):
    for mode in center:
        array = array - np.ma.masked_invalid(array).mean(mode, keepdims=True).filled(0)
    for mode in scale:
        others = tuple(k for k in range(array.ndim) if k != mode)
        array = array / np.sqrt(np.nanmean(array**2, others, keepdims=True))
    return array


@pytest.fixture(params=["copied", "tiled"])
def reading(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(blocks, "WHOLE_COPY_BYTES", 0)
        monkeypatch.setattr("parcpd.kernels.dense.imputation.SHORTEST_RUN", 8)
        for name in "kernels.dense.imputation", "data.preprocessed_block":
            monkeypatch.setattr(f"parcpd.{name}.TILE_ENTRIES", 150)


@pytest.mark.parametrize(("missing", "order"), [(0, "C"), (0.1, "F"), (0.3, "C")])
@pytest.mark.parametrize(("center", "scale"), [([0], []), ([], [2]), ([1, 0], [2, 1])])
def test_a_fit_is_that_of_the_preprocessed_array(reading, missing, order, center, scale):
    array = np.asarray(measured(missing), order=order)
    X, expected = spread(array), by_numpy(array, center, scale)
    result = parcpd.cp(X, 2, center=center, scale=scale, **SWEEPS)
    assert distance(result.model, parcpd.cp(expected, 2, **SWEEPS).model) < 1e-9
    assert result.rel_error == pytest.approx(true_error(expected, result.model))
    assert parcpd.diagnose(result, X)["error"].value == pytest.approx(result.rel_error)
    np.testing.assert_array_equal(whole(X), array)


@given(st.lists(st.integers(3, 6), min_size=2, max_size=5), st.data())
def test_the_model_undoes_what_was_done(shape, data):
    modes = st.lists(st.integers(0, len(shape) - 1), unique=True, max_size=2)
    center, scale, array = data.draw(modes), data.draw(modes), measured(0, tuple(shape))
    model = parcpd.cp(array, 1, center=center, scale=scale, method="als", max_sweeps=1).model
    values = by_numpy(array, center, scale).copy()
    model.preprocessing.undo(values, (slice(None),) * len(shape))
    np.testing.assert_allclose(values, array)


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_a_saved_model_gives_the_units_of_the_data(folder, eager_compression, reading, suffix):
    offsets = np.random.default_rng(0).uniform(0, 100, (22, 21))
    array = (full(gaussian_factors((23, 22, 21), 2)) + offsets) * np.logspace(-3, 3, 21)
    result = parcpd.cp(spread(array), 2, center=0, scale=2)
    on_root(lambda: result.model.save(folder / f"m.{suffix}"))
    model = parcpd.load_model(folder / f"m.{suffix}")
    np.testing.assert_allclose(model.to_array(), array, rtol=1e-7)
    np.testing.assert_allclose(whole(parcpd.reconstruct(model)), array, rtol=1e-7)


@pytest.mark.serial
def test_a_large_block_is_not_copied():
    X = parcpd.distribute(np.random.default_rng(0).random((250, 250, 200)))
    tracemalloc.start()
    parcpd.cp(X, 2, center=0, scale=1, method="als", max_sweeps=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * X.block.nbytes


def test_a_slice_with_no_variance_is_refused():
    array = measured()
    array[:, 3] = 0.1 + np.arange(7) / 3
    with pytest.raises(InputError, match="mode 1 cannot be scaled: slice 3 has zero variance"):
        parcpd.cp(spread(array), 2, center=0, scale=1)


def test_a_checkpoint_belongs_to_its_preprocessing(folder):
    X = spread(measured())
    parcpd.cp(X, 2, center=0, checkpoint=folder / "c", **SWEEPS)
    with pytest.raises(InputError, match=r"center \[0\], not \[\]"):
        parcpd.cp(X, 2, checkpoint=folder / "c", **SWEEPS)


@pytest.mark.parametrize(
    "options",
    [{}, {"nonnegative": True}, {"ridge": 30}, {"center": [0, 1], "scale": 2}, {"scale": 0}],
    ids=str,
)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_samples_of_the_fit_get_their_own_scores_again(options, missing):
    array = measured(missing)
    model = parcpd.cp(array, 2, method="als", tol=1e-15, max_sweeps=3000, **options).model
    scored = parcpd.project(model, spread(array[[7, 2, 3]]))
    close = {"atol": 1e-4 * np.abs(model.scores()).max()}
    np.testing.assert_allclose(scored.model.scores(), model.scores()[[7, 2, 3]], **close)
    np.testing.assert_allclose(scored.model.to_array(), model.to_array()[[7, 2, 3]], atol=0.02)
    np.testing.assert_allclose(
        parcpd.project(model, array[7]).model.scores(), model.scores()[[7]], **close
    )


def test_new_samples_are_matched_by_their_wavelengths():
    factors, nm = gaussian_factors((4, 5, 6), 2), [300.0, 310.0, 320.0, 330.0]
    model = parcpd.CPModel([2, 3], factors, [Axis("nm", nm), Axis("sample"), Axis()])
    new = parcpd.reconstruct(model.take(0, [3, 1, 0, 2]).take(1, [4, 0]))
    np.testing.assert_allclose(
        parcpd.project(model, new, "sample").model.scores(1), model.scores(1)[[4, 0]]
    )
    new.axes = (Axis("nm", [value + 10 for value in nm]), *new.axes[1:])
    with pytest.raises(InputError, match=r"values of mode 0 \(nm\)"):
        parcpd.project(model, new, "sample")


def test_a_blank_sample_scores_zero():
    model = parcpd.CPModel(None, gaussian_factors((4, 5, 6), 2))
    blank = parcpd.distribute(np.zeros((1, 5, 6)), grid=(WORLD.size, 1, 1))
    assert parcpd.project(model, blank).model.scores().tolist() == [[0, 0]]


def test_fixed_modes_would_lose_the_centring_and_are_refused():
    array = measured()
    model = parcpd.cp(array, 2, center=0, **SWEEPS)
    with pytest.raises(InputError, match="project"):
        parcpd.cp(spread(array), 2, init=model, fixed_modes=[1, 2])
