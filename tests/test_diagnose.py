import numpy as np
import pytest
from support import ROOT, WORLD, full, gaussian_factors, low_rank, spread, true_error

import parcpd
from parcpd.data import observed

SHAPE = (7, 8, 9)


def rough_model(shape=SHAPE, rank=3):
    """Near the model that `low_rank` plants."""
    pairs = zip(gaussian_factors(shape, rank), gaussian_factors(shape, rank, 1), strict=True)
    return np.linspace(0.9, 1.1, rank), [a + 0.05 * b for a, b in pairs]


def reference_consistency(array, model):
    """Bro and Kiers's regression on the Kronecker product, with the weights in mode 0."""
    weights, factors = model
    norms = [np.linalg.norm(factor, axis=0) for factor in factors]
    design = factors[0] * weights * np.prod(norms[1:], axis=0)
    for factor, norm in zip(factors[1:], norms[1:], strict=True):
        design = np.kron(design, factor / norm)
    filled = np.where(np.isnan(array), full(factors, weights), array)
    core, rank = np.linalg.lstsq(design, filled.ravel())[0], len(weights)
    return 100 * (1 - ((core - full([np.eye(rank)] * array.ndim).ravel()) ** 2).sum() / rank)


def reference_slices(array, model):
    squares = (array - full(model[1], model[0])) ** 2 / np.nanmean(array**2)
    return [
        np.sqrt([np.nanmean(part) for part in np.moveaxis(squares, mode, 0)])
        for mode in range(array.ndim)
    ]


@pytest.mark.parametrize("gaps", ["none", "nan", "mask", "mask tensor"])
@pytest.mark.parametrize(
    ("shape", "order", "dtype", "scale"),
    [
        (SHAPE, "C", "f8", 1),
        (SHAPE, "F", "f8", 1e160),
        (SHAPE, "C", "f8", 1e-170),
        (SHAPE, "F", "f4", 1e30),
        ((2, 5, 4, 3), "C", "f8", 1),  # an empty block, from three processes on
    ],
)
def test_diagnostics_match_their_formulas(monkeypatch, shape, order, dtype, scale, gaps):
    monkeypatch.setattr(observed, "PIECE_ENTRIES", 20)
    monkeypatch.setattr("parcpd.data.missing.PIECE_ENTRIES", 20)
    rank = min(3, *shape)
    array, (weights, factors) = low_rank(shape, rank, noise=0.2), rough_model(shape, rank)
    seen = np.random.default_rng(1).random(shape) > (0 if gaps == "none" else 0.2)
    stored = np.where(seen, array * scale, np.nan if gaps == "nan" else np.inf)
    grid = (WORLD.size,) + (1,) * (len(shape) - 1)
    X = spread(np.array(stored, dtype, order=order), grid=grid)
    mask = {"mask": seen, "mask tensor": spread(seen, grid=grid)}.get(gaps)
    array[~seen], model = np.nan, (weights * scale, factors)
    rtol = 1e-5 if dtype == "f4" else 1e-10

    expected = reference_consistency(array, (weights, factors))
    assert 100 - parcpd.core_consistency(X, model, mask=mask) == pytest.approx(100 - expected, rtol)
    found = parcpd.slice_errors(X, model, mask=mask)
    for ours, theirs in zip(found, reference_slices(array, (weights, factors)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol)
    error = parcpd.diagnose(model, X, mask=mask)["error"].value
    assert error == pytest.approx(true_error(array, (weights, factors)), rtol)


@pytest.mark.parametrize(
    ("shape", "change", "words"),
    [
        ((7, 2, 9), None, "mode 1 has length 2, less than the rank 3"),
        ((7, 8), None, "matrix"),
        (SHAPE, "weight", "no weight"),
        (SHAPE, "column", "factor 2 are dependent"),
    ],
)
def test_a_meaningless_core_consistency_is_not_reported(shape, change, words):
    X, (weights, factors) = spread(low_rank(shape, 3)), rough_model(shape)
    if change == "weight":
        weights[1] = 0
    if change == "column":
        factors[2][:, 1] = factors[2][:, 0]
    with pytest.raises(parcpd.InputError, match=words):
        parcpd.core_consistency(X, (weights, factors))
    finding = parcpd.diagnose((weights, factors), X)["core_consistency"]
    assert finding.value is None and words in finding.verdict


@pytest.mark.serial
def test_core_consistency_of_the_amino_acids(amino):
    three, four = (parcpd.core_consistency(amino, parcpd.cp(amino, r).model) for r in (3, 4))
    assert three == pytest.approx(99.9, abs=0.1)
    assert four < 0


def test_an_outlier_is_named_and_an_empty_slice_is_not():
    array = low_rank(SHAPE, 3, noise=0.01)
    array[4] += np.random.default_rng(0).normal(0, 0.1, SHAPE[1:])
    array[2] = np.nan
    X = spread(array)
    X.axes = (parcpd.Axis("site", labels=list("abcdefg")), *X.axes[1:])
    diagnosis = parcpd.diagnose((None, gaussian_factors(SHAPE, 3)), X)
    assert diagnosis["outliers"].value == [[4], [], []]
    assert "In site: e " in diagnosis["outliers"].verdict
    assert np.isnan(diagnosis.slice_errors[0]).tolist() == [i == 2 for i in range(7)]


def test_a_good_fit_passes_and_other_data_are_noticed():
    array = low_rank(SHAPE, 3)
    model = WORLD.bcast(parcpd.cp(array, 3).model)
    assert {f.level for f in parcpd.diagnose(model, spread(array)).findings.values()} == {"good"}
    other = parcpd.diagnose(model, spread(low_rank(SHAPE, 3, noise=0.1)))
    assert "not the fit's" in other["error"].verdict


def test_a_degenerate_model_is_called_out_without_data():
    factors = gaussian_factors(SHAPE, 3)
    for factor in factors:
        factor[:, 2] = factor[:, 0] + 1e-3 * factor[:, 2]
    diagnosis = parcpd.diagnose(([1e3, 1, -1e3], factors))
    assert diagnosis["degeneracy"].level == diagnosis["condition_number"].level == "problem"
    assert "0 and 2" in diagnosis["degeneracy"].verdict
    assert diagnosis["outliers"].level == diagnosis["agreement"].level == "unknown"


def diagnosis_of_saved(folder, name, **record):
    """Of a model with nothing wrong in its components, so that the record alone decides."""
    record |= {"converged": True, "stop_reason": "converged", "n_starts": 8, "agreeing_starts": 8}
    parcpd.CPModel(None, gaussian_factors(SHAPE, 3), metadata=record).save(folder / name)
    return parcpd.diagnose(parcpd.load_model(folder / name))


@pytest.mark.serial
@pytest.mark.parametrize("name", ["m.npz", "m.mat"])
def test_a_bounded_model_is_not_called_good(folder, name):
    names = "convergence", "agreement", "degeneracy", "condition_number"
    free, bounded = (diagnosis_of_saved(folder, name, bounded=flag) for flag in (False, True))
    assert [free[name].level for name in names] == ["good"] * 4
    assert [bounded[name].level for name in names] == ["caution", "caution", "problem", "caution"]
    assert "bounded" in bounded["degeneracy"].verdict
    assert "reproducible" not in bounded["agreement"].verdict


@pytest.mark.serial
def test_starts_on_one_core_are_not_evidence(folder):
    finding = diagnosis_of_saved(folder, "m.npz", shared_core=True)["agreement"]
    assert finding.level == "unknown"
    assert "8 of 8" in finding.verdict and "not independent" in finding.verdict


@pytest.mark.serial
def test_a_record_that_knows_nothing_of_bounds_or_cores_is_diagnosed(folder):
    model = parcpd.load_model(ROOT / "tests" / "stored" / "model-1.npz")
    assert not {"bounded", "shared_core"} & model.metadata.keys()
    assert parcpd.report(model, folder / "r.html")["degeneracy"].level == "good"


def test_bad_input_is_refused_on_every_process():
    array, model = low_rank(SHAPE, 3), rough_model()
    for data, mask, words in [
        (array[1:], None, "shape"),
        (array, np.ones((2, 2, 2)), "mask has shape"),
        (array, np.zeros(SHAPE), "every entry"),
        (0 * array, None, "zero"),
        (np.where(array == array.max(), np.inf, array), None, "infinite"),
        (np.where(array == array.max(), np.inf, array), array > 0, "infinite"),
    ]:
        with pytest.raises(parcpd.InputError, match=words):
            parcpd.slice_errors(spread(data), model, mask=mask)
    with pytest.raises(parcpd.InputError, match="needs the data"):
        parcpd.diagnose(model, mask=array > 0)


@pytest.mark.serial
def test_the_block_is_never_copied():
    import tracemalloc

    shape = (200, 200, 200)
    array, model = low_rank(shape, 3), rough_model(shape)
    array[::7, 3] = np.nan
    parcpd.diagnose(model, array)  # compiles and imports
    tracemalloc.start()
    parcpd.diagnose(model, array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4
