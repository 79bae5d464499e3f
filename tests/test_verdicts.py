"""Verdicts on data that used to pass for sound, and the figures that go with them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from support import full, gaussian_factors, low_rank, spread

import parcpd
from parcpd import InputError
from parcpd.analysis.rank_choice import RankChoice
from parcpd.analysis.slices import residual_maps
from parcpd.data.observed import Observed

pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
SHAPE = (20, 12, 10)


def positive(rank=2, noise=0.02):
    rng = np.random.default_rng(0)
    array = full([rng.random((n, rank)) + 0.2 for n in SHAPE])
    return array * (1 + noise * rng.standard_normal(SHAPE))


def test_groups_that_share_no_entries_are_told_by_the_fit_and_the_diagnosis():
    array = low_rank(SHAPE, 2, noise=0.05)
    array[:7, 6:] = array[7:, :6] = np.nan
    options = {"method": "als", "max_sweeps": 5, "init": (None, gaussian_factors(SHAPE, 2))}
    result = parcpd.cp(spread(array), 2, **options)
    assert "0, 1, 2, 3, 4 and 2 more and the rest have no index of mode 1" in result.warnings[0]
    found = parcpd.diagnose(result, spread(array))
    assert (found["gaps"].level, found["condition_number"].level) == ("problem", "caution")
    assert parcpd.diagnose(result)["condition_number"].level == "unknown"
    array[0] = low_rank(SHAPE, 2, noise=0.05)[0]  # one sample links them
    assert parcpd.cp(spread(array), 2, **options).warnings == []


def test_the_support_of_a_component_is_its_observed_share():
    factors = gaussian_factors(SHAPE, 2)
    factors[1][:8, 1] *= 0.01
    factors[2][:7, 1] *= 0.01
    array = full(factors)
    array[:, 8:, 7:] = np.nan
    squares = [full([A[:, [r]] for A in factors]) ** 2 for r in range(2)]
    expected = [each[~np.isnan(array)].mean() / each.mean() for each in squares]
    finding = parcpd.diagnose((None, factors), spread(array))["gaps"]
    np.testing.assert_allclose(finding.value, expected)
    assert finding.level == "problem" and "Component 1 lies in the gaps" in finding.verdict


@pytest.mark.serial
def test_the_microbiome_has_a_component_in_the_gaps(data):
    result = parcpd.cp(parcpd.load(data / "shao2019.nc"), 2, n_starts=3)
    assert "component 0 lies in the gaps" in result.warnings[0]
    assert "cancel" not in str(parcpd.diagnose(result))


def test_a_bright_sample_is_no_outlier_but_a_dim_one_of_noise_is():
    array = positive()
    array[3] *= 6
    array[8] = 0.005 * np.random.default_rng(1).standard_normal(SHAPE[1:])
    found = parcpd.diagnose(parcpd.cp(array, 2, n_starts=2), spread(array))
    assert (found["outliers"].value, found["leverage"].value[0]) == ([[8], [], []], [3])
    assert found.suspects == {0: [3, 8]}


@pytest.mark.serial
def test_a_model_of_the_mean_alone_is_not_good():
    array = 100 + np.random.default_rng(0).standard_normal(SHAPE)
    result = parcpd.cp(array, 1)
    finding = parcpd.diagnose(result, array)["error"]
    assert finding.level == "caution" and "mean of the data" in finding.verdict
    assert parcpd.diagnose(result)["error"].level == "unknown"
    assert "explains 99.99%" in str(result) and "explains 99.99%" in finding.verdict


def advice(replicating, scanned):
    errors = 0.9 * 0.9 ** np.arange(scanned)
    rows = [
        {"rank": rank, "rel_error": error, "held_out_error": error, "n_starts": 1}
        | {"held_out_shares": [error**2 / 32] * 32, "replicates": rank in replicating}
        | {"bounded": False, "degenerate": False, "core_consistency": -1e5, "held_out_cells": [1]}
        for rank, error in enumerate(errors, 1)
    ]
    return RankChoice(rows, SHAPE, 10**6, 1e-8).suggestion()


def test_with_no_elbow_replication_decides_or_nothing_does():
    assert {advice({1, 2, 8}, n)[0] for n in (8, 9, 10, 11, 12)} == {None, 8}
    assert advice({1}, 6)[0] is None
    assert "replicate are 1, 3;" in advice({1, 3}, 4)[1]


@pytest.mark.serial
def test_the_advice_for_the_cell_responses_does_not_jump(data):
    X = parcpd.load(data / "il2.nc")
    ranks = {
        parcpd.scan_ranks(X, range(1, n + 1), nonnegative=True).suggested_rank for n in (4, 5, 6)
    }
    assert ranks - {None} == {3}


@pytest.mark.serial
def test_smooth_noise_does_not_leak_into_what_is_held_out():
    array = gaussian_filter(low_rank((30, 60, 20), 2, noise=1), (0, 3, 0))
    scan = parcpd.scan_ranks(array, [1, 2, 4, 8], n_starts=2, max_sweeps=100)
    errors = [row["held_out_error"] for row in scan]
    assert (scan.suggested_rank, np.argmin(errors)) == (2, 1)
    assert scan.rows[0]["held_out_cells"] == [1, 60, 1]


def test_a_residual_map_is_the_rms_over_the_other_modes(monkeypatch):
    monkeypatch.setattr("parcpd.analysis.slices.MAP_BINS", 10)
    monkeypatch.setattr("parcpd.data.observed.PIECE_ENTRIES", 100)
    array, model = positive(), parcpd.CPModel(None, gaussian_factors(SHAPE, 1))
    array[3, 4] = np.nan
    squares = ((array - model.to_array()) ** 2 / np.nanmean(array**2)).reshape(10, 2, 6, 2, 10)
    maps = residual_maps(Observed(spread(array)), model)
    np.testing.assert_allclose(maps[0, 1], np.sqrt(np.nanmean(squares, (1, 3, 4))))
    np.testing.assert_allclose(maps[1, 2], np.sqrt(np.nanmean(squares, (0, 1, 3))))


@pytest.fixture
def study():
    shape = 8, 50, 6, 9
    coordinates = {
        "patient": [f"<b>{i}$^$" for i in range(8)],
        "group": ("patient", list("abababab")),
        "gene": [f"gene {i}" for i in range(50)],
        "dose": ("dose", 3.0 ** np.arange(6), {"units": "nM"}),
        "day": pd.date_range("2021-03-01", periods=9, freq="20D"),
    }
    return xr.DataArray(
        low_rank(shape, 2, noise=0.1), coordinates, ["patient", "gene", "dose", "day"]
    )


@pytest.mark.serial
def test_each_mode_is_drawn_as_it_calls_for(study):
    refits = parcpd.bootstrap(study, parcpd.cp(study, 2, n_starts=1), n=20)
    figure, factors = parcpd.plot(refits, color_by="group"), refits.model.factors
    patients, genes, doses, days = figure.axes[4:]
    heights = [bar.get_height() for bar in patients.patches]
    np.testing.assert_allclose(heights, factors[0][[0, 2, 4, 6, 1, 3, 5, 7], 1])
    assert len({bar.get_facecolor() for bar in patients.patches[:4]}) == 1
    assert patients.get_xticklabels()[1].get_text() == "<b>2$^$"
    largest = np.argsort(-np.abs(factors[1][:, 1]))[:3]
    assert {text.get_text() for text in genes.texts} == {f"gene {i}" for i in largest}
    assert (doses.get_xscale(), doses.get_xlabel()) == ("log", "dose (nM)")
    band = doses.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(refits.interval("dose")[1][:, 1].max())
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert "May" in [label.get_text() for label in days.get_xticklabels()]


@pytest.mark.serial
def test_groups_are_matched_by_label_and_stay_text(study, folder):
    result = parcpd.cp(study, 2, n_starts=1)
    groups = pd.Series(["<i>", "$y^$"] * 4, study.patient.values)
    colours = [
        [bar.get_facecolor() for bar in parcpd.plot(result, {"patient": each}).axes[0].patches]
        for each in (groups, groups[::-1], groups.to_dict(), list(groups))
    ]
    assert colours[1:] == colours[:-1]
    diagnosis = parcpd.report(result, folder / "r.html", study, color_by={0: groups})
    for page in (folder / "r.html").read_text(), diagnosis._repr_html_(), result._repr_html_():
        assert "<i>" not in page and "<b>" not in page
    for color_by, words in (
        ("sex", "there are 'group'"),
        ({0: groups[1:]}, "no group for"),
        ({0: [1]}, "each of the 8"),
    ):
        with pytest.raises(InputError, match=words):
            parcpd.plot(result, color_by)


@pytest.mark.serial
def test_noise_of_uneven_size_is_not_called_structure():
    rng = np.random.default_rng(0)
    rates = parcpd.CPModel(None, [rng.gamma(0.7, 0.6, (n, 3)) for n in (60, 40, 50)]).to_array()
    scan = parcpd.scan_ranks(rng.poisson(1.8 * rates), range(1, 5))
    assert scan.suggested_rank == 3
    assert "per component; no higher rank predicts" in scan.reason
