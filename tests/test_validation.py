"""Split halves, the bootstrap and the jackknife, against plain fits of the same samples."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_refused, distance, full, gaussian_factors, low_rank, run_cli, spread

import parcpd
from parcpd import InputError
from parcpd.solve import batch

SHAPE = (11, 9, 8)


def samples(missing=0.0, fibres=False):
    rng = np.random.default_rng(1)
    array = full([rng.gamma(1, 1, (n, 2)) for n in SHAPE]) + 0.2 * rng.standard_normal(SHAPE)
    return np.where(rng.random(SHAPE[fibres:]) < missing, np.nan, array)


@pytest.mark.parametrize(
    ("array", "mode", "options"),
    [
        (samples(), 0, {}),
        (samples(), 2, {"nonnegative": True}),
        (samples(), 1, {"ridge": 2}),
        (samples(0.2), 2, {}),
        (samples(0.2, fibres=True), 0, {"nonnegative": True}),
        (samples(0.2, fibres=True), 1, {}),
    ],
)
def test_a_refit_is_the_fit_of_its_resample(monkeypatch, array, mode, options):
    monkeypatch.setattr(batch, "WIDEST", 6)
    model = parcpd.cp(array, 2, n_starts=2, **options).model
    refits = parcpd.bootstrap(spread(array), model, mode, n=4, seed=3)
    assert refits.converged.all() and (refits.counts.sum(axis=1) == SHAPE[mode]).all()
    for refit, counts in zip(refits.models, refits.counts, strict=True):
        drawn = np.repeat(np.arange(SHAPE[mode]), counts.astype(int))
        start = model.take(mode, drawn)
        expected = parcpd.cp(
            array.take(drawn, mode), 2, init=start, method="als", tol=1e-14, **options
        )
        assert (
            distance(refit.take(mode, drawn), expected.model) < distance(start, expected.model) / 20
        )
        cosines = [(A * B).sum(axis=0) for A, B in zip(refit.factors, model.factors, strict=True)]
        assert np.min(cosines) > 0.9


def test_the_jackknife_has_the_textbook_standard_error():
    array = samples()
    model = parcpd.cp(array, 2, n_starts=2).model
    fits = (parcpd.cp(np.delete(array, i, 0), 2, n_starts=1, tol=1e-13) for i in range(11))
    columns = np.array([parcpd.align(fit, model, [0]).factors[1] for fit in fits])
    expected = np.sqrt(10 / 11 * ((columns - columns.mean(axis=0)) ** 2).sum(axis=0))
    refits = parcpd.jackknife(spread(array), model)
    np.testing.assert_allclose(refits.standard_error(1), expected, rtol=0.03)


@pytest.mark.serial
@pytest.mark.parametrize("resample", [parcpd.bootstrap, parcpd.jackknife])
def test_intervals_cover_the_truth_as_often_as_they_say(resample):
    covered = []
    for seed in range(10):
        truth = (
            None,
            [A / np.linalg.norm(A, axis=0) for A in gaussian_factors((30, 14, 12), 3, seed)],
        )
        array = low_rank((30, 14, 12), 3, seed, noise=0.2)
        refits = resample(array, parcpd.cp(array, 3, n_starts=2))
        for mode in 1, 2:
            low, high = refits.interval(mode)
            columns = parcpd.align(truth, refits.model).factors[mode]
            covered += ((low <= columns) & (columns <= high)).ravel().tolist()
    assert 0.9 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("mode", range(3))
def test_the_halves_are_fits_of_the_even_and_the_odd_slices(mode):
    array, options = samples(), {"method": "als", "init": "svd", "tol": 0, "max_sweeps": 20}
    mask = np.random.default_rng(0).random(SHAPE) > 0.1
    split = parcpd.split_half(spread(array), 2, mode, mask=mask, **options)
    gappy = np.where(mask, array, np.nan)
    fits = [parcpd.cp(gappy.take(range(k, SHAPE[mode], 2), mode), 2, **options) for k in (0, 1)]
    assert all(distance(a, b.model) < 1e-8 for a, b in zip(split.models, fits, strict=True))
    assert split.score == pytest.approx(parcpd.factor_match_score(*fits, skip_modes=[mode]))
    assert split.score == pytest.approx(np.nanprod(split.congruence, axis=1).mean())


@pytest.mark.serial
def test_a_component_of_noise_does_not_replicate():
    array = low_rank((30, 12, 11), 2, noise=0.2)
    assert [parcpd.split_half(array, rank).replicates for rank in (2, 3)] == [True, False]
    checked = parcpd.validate(array, parcpd.cp(array, 3), n=5)
    assert parcpd.diagnose(checked)["replication"].level == "problem"


@pytest.mark.serial
def test_leverage_and_factor_match_equal_tlviz():
    import tlviz

    a, b = (parcpd.CPModel([1, 2, 3], gaussian_factors((n, 8, 7), 3, n)) for n in (9, 12))
    np.testing.assert_allclose(parcpd.leverage(a), tlviz.outliers.compute_leverage(a.factors[0]))
    theirs = tlviz.factor_tools.factor_match_score(
        tuple(a), tuple(b), consider_weights=False, skip_mode=0
    )
    assert parcpd.factor_match_score(a, b, skip_modes=[0]) == pytest.approx(theirs)


@given(st.permutations(range(4)), st.integers(0, 100), st.sampled_from([(), (0,), (2,)]))
def test_alignment_undoes_any_order_and_signs(order, seed, skipped):
    reference = parcpd.CPModel([4, 3, 2, 1], gaussian_factors((6, 7, 8), 4, seed))
    signs = np.random.default_rng(seed).choice([-1, 1], (2, 4))
    flips = zip(reference.factors, (*signs, signs.prod(axis=0)), strict=True)
    shuffled = reference.weights[order], [(A * row)[:, order] for A, row in flips]
    aligned = parcpd.align(shuffled, reference, skipped)
    np.testing.assert_array_equal(np.vstack(aligned.factors), np.vstack(reference.factors))
    np.testing.assert_array_equal(aligned.weights, reference.weights)


def test_every_start_and_every_rank_has_its_model(eager_compression):
    array = low_rank((24, 23, 22), 5, noise=0.1)
    for method in "als", "auto":
        result = parcpd.cp(parcpd.distribute(array), 2, method=method, n_starts=4, max_sweeps=40)
        errors = [
            distance(model, (None, gaussian_factors(array.shape, 5))) for model in result.models
        ]
        assert len(errors) == 4 and result.models[0] is result.model
        assert np.diff(errors).min() > -1e-3 and max(errors) < 0.9
    scan = parcpd.scan_ranks(array, [1, 2], n_starts=1, max_sweeps=5)
    assert [scan.models[row["rank"]].metadata["rel_error"] for row in scan] == [
        row["rel_error"] for row in scan
    ]


def test_what_cannot_be_validated_is_refused():
    X = spread(samples()[:3])
    model = parcpd.cp(X, 1, method="als", max_sweeps=3)
    for call, words in [
        (lambda: parcpd.split_half(X, 1), "mode 0 has too few samples to split: 3"),
        (lambda: parcpd.split_half(X, 1, 1, init=model), "independent"),
        (lambda: parcpd.jackknife(X, model), "too few samples to resample"),
        (lambda: parcpd.bootstrap(X, model, "time"), "names 'time'"),
        (lambda: parcpd.bootstrap(X, model, 1, n=10**12), "memory"),
        (lambda: parcpd.bootstrap(X, model, 1, n=2).interval(1), "was resampled"),
        (lambda: parcpd.bootstrap(X, model, 1, n=2).interval(2, 95), "between 0 and 1"),
        (lambda: parcpd.bootstrap(X, parcpd.cp(X, 1, method="amdm", max_sweeps=2), 1), "by amdm"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


@pytest.mark.serial
@pytest.mark.slow
def test_the_dorrit_samples_go_from_file_to_figure_by_commands(folder, data):
    def run(*arguments, **options):
        done = run_cli(*arguments, "--json", cwd=folder, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    file, fit = data / "dorrit27.nc", ("--rank", "4", "--nonnegative", "-o", "m.npz")
    run("fit", file, *fit)
    found = run("report", "m.npz", "--data", file, "-o", "r.html")["leverage"]
    assert "QAC, QAE, QAB, QAA (" in found["verdict"]
    run("fit", file, *fit, "--exclude", "QAA,QAB", "--exclude", "QAC,QAE")
    assert run("validate", "m.npz", "--data", file, "-n", "20", processes=2)["score"] > 0.99
    assert run("report", "m.npz", "-o", "r.html")["replication"]["level"] == "good"
    outcome = run("project", "m.npz", file, "--mode", "sample", "-o", "scores.csv")
    model = parcpd.load_model(folder / "m.npz")
    np.testing.assert_allclose(
        outcome["scores"][0], model.scores()[0], atol=1e-4 * model.weights[0]
    )
    assert (folder / "scores.csv").read_text("utf-8-sig").splitlines()[2].startswith('"QAB",')
    rows = "".join(f"{label};{label[0]}\n" for label in outcome["samples"][::-1])
    (folder / "groups.csv").write_text(f"sample;day\n{rows}")
    run("plot", "m.npz", "--color-by", "sample=groups.csv", "-o", "m.svg")
    assert "day" in (folder / "m.svg").read_text()
    assert_refused(
        run_cli("fit", file, *fit, "--exclude", "QAZ", cwd=folder), "no mode has the label"
    )
