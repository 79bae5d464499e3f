"""Losses and entry weights, against their formulas in NumPy and against pyttb."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, xlogy
from support import WORLD, distance, full, low_rank, on_root, spread, spread_for_long, true_error

import parcpd
from parcpd import InputError
from parcpd.cli import main
from parcpd.kernels.dense import loss_pass
from parcpd.kernels.entry_losses import LOSSES

SHAPE, DELTA = (13, 11, 9), 0.4
LOG_LINK = parcpd.Loss(lambda x, m: np.exp(m) - x * m, lambda x, m: np.exp(m) - x)
OWN_POISSON = parcpd.Loss(lambda x, m: m - x * np.log(m), lambda x, m: 1 - x / m, lower=0)
OPTIONS = {"huber": parcpd.Huber(DELTA), "log link": LOG_LINK, "own poisson": OWN_POISSON}
FORMULAS = {
    "gaussian": lambda x, m: (x - m) ** 2 / 2,
    "poisson": lambda x, m: m - xlogy(x, m),
    "bernoulli": lambda x, m: np.logaddexp(0, m) - x * m,
    "gamma": lambda x, m: x / m + np.log(m),
    "huber": lambda x, m: np.where(
        abs(x - m) < DELTA, (x - m) ** 2 / 2, DELTA * (abs(x - m) - DELTA / 2)
    ),
    "log link": LOG_LINK.value,
    "own poisson": lambda x, m: m - xlogy(x, m),
}
each_loss = pytest.mark.parametrize("name", FORMULAS)
pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")


@cache
def planted(name, shape=SHAPE, rank=2):
    """Data drawn from that loss's distribution, and the model's entries."""
    rng = np.random.default_rng(1)
    is_positive = name in ("poisson", "gamma", "own poisson")
    m = full(
        [
            rng.gamma(2, 0.7, (n, rank)) if is_positive else rng.uniform(-1.7, 1.7, (n, rank))
            for n in shape
        ]
    )
    draws = {
        "bernoulli": lambda: rng.random(shape) < expit(m),
        "gamma": lambda: m * rng.gamma(4, 0.25, shape),
        "log link": lambda: rng.poisson(np.exp(m)),
        "gaussian": lambda: m + rng.normal(0, 0.2, shape),
        "huber": lambda: m + 0.1 * rng.standard_t(1.5, shape),
    }
    return np.ascontiguousarray(draws.get(name, lambda: rng.poisson(m))(), float), m


def weights_for(name, shape=SHAPE):
    return np.random.default_rng(2).gamma(2, 1, shape) if name == "gaussian" else None


def fit(name, X, rank=2, **options):
    options.setdefault("entry_weights", weights_for(name, X.shape))
    return parcpd.cp(X, rank, loss=OPTIONS.get(name, name), **options)


def objective(name, array, m, weights=None):
    weights = weights_for(name, array.shape) if weights is None else weights
    return np.nansum(FORMULAS[name](array, m) * (1 if weights is None else weights))


def entries(result):
    return full(result.model.factors, result.model.weights)


@each_loss
@pytest.mark.parametrize("extras", ["plain", "gaps", "weights", "gaps, weights and a constraint"])
def test_the_objective_is_true_and_beats_the_planted_model(name, extras):
    (array, m), rng = planted(name), np.random.default_rng(3)
    options = {"n_starts": 2}
    if "gaps" in extras:
        array = np.where(rng.random(SHAPE) < 0.2, np.nan, array)
    weights = rng.gamma(2, 1, SHAPE) if "weights" in extras else weights_for(name)
    if "constraint" in extras:
        options["constraints"] = {1: parcpd.Unimodal()}
    result = fit(name, spread_for_long(array), entry_weights=weights, **options)
    assert result.objective == pytest.approx(
        objective(name, array, entries(result), weights), 1e-11
    )
    assert "constraint" in extras or result.objective < objective(name, array, m, weights)
    mean = expit(entries(result)) if name == "bernoulli" else entries(result)
    error = np.sqrt(np.nansum((array - mean) ** 2) / np.nansum(array**2))
    assert result.rel_error == pytest.approx(error, 1e-10)
    assert (
        np.diff([record.loss for record in result.history if record.phase == "momentum"]) < 1e-12
    ).all()


@each_loss
@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f4")])
def test_any_grid_tiling_and_engine_gives_the_same_sweeps(monkeypatch, engine, name, order, dtype):
    array = np.asarray(planted(name)[0], dtype, order)
    array = np.where(np.indices(SHAPE).sum(axis=0) % 7 == 0, np.nan, array).copy(order)
    options = {"method": "als", "tol": 0, "max_sweeps": 4}
    with monkeypatch.context() as patched:
        patched.setattr(loss_pass, "HEAVINESS", -1)  # so that NumPy does the work
        alone = fit(name, array.astype(float), **options)
    monkeypatch.setattr(loss_pass, "TILE_ENTRIES", 150)
    monkeypatch.setattr(loss_pass, "LONGEST_RUN", 6)
    assert distance(alone.model, fit(name, spread(array), **options).model) < 1e-7


@given(
    name=st.sampled_from(sorted(LOSSES)),
    shape=st.lists(st.integers(1, 9), min_size=2, max_size=4),
    decades=st.integers(0, 8),
    seed=st.integers(0, 99),
)
def test_compiled_passes_agree_with_the_formulas(name, shape, decades, seed):
    rng = np.random.default_rng(seed)
    loss = LOSSES[name](DELTA if name == "huber" else 0)
    factors = [rng.random((n, 3)) if loss.positive else rng.normal(size=(n, 3)) for n in shape]
    weights = np.full(3, 10.0 ** (decades - 5))
    m, x = full(factors, weights), rng.poisson(1, shape) + (name == "gamma") * 0.3
    x = np.minimum(x, 1) if name == "bernoulli" else x
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(loss_pass, "HEAVINESS", 1 << 19)
        passes = loss_pass.LossPass(x, lambda: lambda box, out: (x[box], False), loss, 1)
        excess, slopes = (
            passes.totals(weights, factors)[0],
            passes.mttkrps(0, weights, factors, factors),
        )
    least = FORMULAS[name](x, x).sum() if loss.positive else 0
    assert excess == pytest.approx(FORMULAS[name](x, m).sum() - least, 1e-11, abs=1e-13)
    derivative = {
        "gaussian": m - x, "poisson": 1 - x / m, "gamma": (m - x) / m**2,
        "bernoulli": expit(m) - x, "huber": (m - x).clip(-DELTA, DELTA),
    }[name]  # fmt: skip
    others = full([np.ones_like(factors[0]), *factors[1:]], np.eye(3)[0])
    expected = (derivative * others).reshape(shape[0], -1).sum(axis=1)
    np.testing.assert_allclose(slopes[:, 0], expected, 1e-10, 1e-12 * np.abs(derivative).sum())


@pytest.mark.serial
@pytest.mark.parametrize("name", ["poisson", "bernoulli", "gamma"])
def test_no_worse_than_pyttb(name):
    import pyttb
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import LBFGSB

    array = planted(name, (15, 12, 10), 4)[0]
    kind = Objectives[{"bernoulli": "bernoulli_logit"}.get(name, name).upper()]
    np.random.seed(0)  # noqa: NPY002
    theirs = pyttb.gcp_opt(pyttb.tensor(array), 2, kind, LBFGSB(), printitn=0)[0].full().data
    assert fit(name, array).objective <= objective(name, array, theirs) + 1e-6


@pytest.mark.serial
def test_flights(data):
    import pandas as pd

    table = pd.read_csv(data / "flights_counts.csv")
    counts = table.set_index(["carrier", "dest", "hour", "month"]).n.to_xarray().fillna(0).values
    rates = parcpd.cp(counts, 10, loss="poisson", n_starts=4).model.to_array()
    assert 2 * (xlogy(counts, counts) - xlogy(counts, rates) - counts + rates).sum() <= 654_362


@pytest.mark.parametrize(("size", "one_sided"), [(10, False), (30, True), (1e7, False)])
def test_huber_recovers_the_clean_tensor(size, one_sided):
    clean, rng = low_rank((24, 20, 17), 3), np.random.default_rng(0)
    wild = size * clean.std() * rng.standard_normal(clean.shape) * (rng.random(clean.shape) < 0.03)
    array = clean + 0.01 * rng.standard_normal(clean.shape) + (abs(wild) if one_sided else wild)
    result = parcpd.cp(spread_for_long(array), 3, loss="huber")
    assert np.sqrt(np.mean((entries(result) - clean) ** 2)) < 0.003
    assert float(result.loss.removeprefix("huber:")) == pytest.approx(0.01345, 0.15)


@pytest.mark.parametrize("shape", [(13, 1, 1), (11, 1), (9,), (13, 1, 9), ()])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_weights_that_broadcast_equal_whole_ones(shape, ridge):
    X, weights = spread(planted("gaussian")[0]), np.random.default_rng(0).gamma(1, 1, shape)
    options = {"method": "als", "tol": 0, "max_sweeps": 6, "ridge": ridge}
    whole = spread(np.broadcast_to(weights, SHAPE))
    first, second = (parcpd.cp(X, 2, entry_weights=w, **options) for w in (weights, whole))
    assert distance(first.model, second.model) < 1e-7
    norms = np.sum(first.model.weights ** (2 / 3)) * 3
    expected = objective("gaussian", planted("gaussian")[0], entries(first), weights)
    assert first.objective == pytest.approx(expected + ridge / 2 * norms)


def test_weights_go_by_label_and_a_diagonal_metric_is_one():
    xarray = pytest.importorskip("xarray")
    array, variances = planted("gaussian")[0], np.linspace(1, 9, 11)
    X = xarray.DataArray(array, {"b": np.arange(11)}, ["a", "b", "c"])
    weights = xarray.DataArray(1 / variances, {"b": np.arange(11)})[::-1]
    weighted = parcpd.cp(X, 2, entry_weights=weights, tol=1e-13)
    metric = parcpd.cp(array, 2, method=parcpd.Mahalanobis([None, variances, None]))
    assert distance(weighted.model, metric.model) < 1e-5
    assert weighted.objective == pytest.approx(metric.objective, 1e-9)


@each_loss
def test_what_a_zero_weight_or_a_mask_hides_has_no_say(name):
    array, seen = planted(name)[0], np.random.default_rng(0).random(SHAPE) > 0.3
    seen[4] = False
    options = {"method": "als", "max_sweeps": 5}
    first = fit(name, spread(np.where(seen, array, np.nan)), entry_weights=1, **options)
    for hidden, given_as in (-1e6, {"mask": seen}), (np.inf, {"entry_weights": seen * 1.0}):
        given_as = {"entry_weights": 1} | given_as
        other = fit(name, spread(np.where(seen, array, hidden)), **given_as, **options)
        assert distance(first.model, other.model) < 1e-9
        assert other.missing == (~seen).sum()
    assert not first.model.factors[0][4].any()
    assert "slice 4 of mode 0" in first.warnings[0]


@pytest.mark.parametrize("name", ["gaussian", "poisson", "gamma", "huber"])
@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_scale_changes_only_the_weights(engine, name, scale):
    array = planted(name)[0]
    options = {"loss": name, "entry_weights": weights_for(name), "max_sweeps": 5, "n_starts": 1}
    plain, scaled = (parcpd.cp(spread(array * s), 2, **options) for s in (1, scale))
    assert distance(plain.model, (scaled.model.weights / scale, scaled.model.factors)) < 1e-6


@pytest.mark.parametrize("name", ["gaussian", "poisson", "gamma", "huber", "own poisson"])
@pytest.mark.parametrize(
    ("shape", "true_rank", "rank"),
    [((2, 3, 4), 1, 2), ((2, 2, 9), 6, 6), ((5, 1, 6, 4), 2, 2), ((3, 8, 9), 4, 4), ((4, 3), 2, 2)],
)
def test_exact_tensors_of_awkward_shapes(name, shape, true_rank, rank):
    array = planted("poisson", shape, true_rank)[1]
    options = {"loss": OPTIONS.get(name, name), "entry_weights": weights_for(name, shape)}
    result = parcpd.cp(parcpd.distribute(array), rank, **options, n_starts=2, max_sweeps=300)
    assert true_error(array, result.model) < 1e-4


@each_loss
@pytest.mark.parametrize("sweeps", [0, 1])
def test_limits_and_a_warm_start(name, sweeps):
    array = planted(name)[0]
    short = fit(name, spread(array), max_sweeps=sweeps, tol=0)
    assert short.sweeps == sweeps
    assert short.objective == pytest.approx(objective(name, array, entries(short)), 1e-10)
    done = fit(name, array, n_starts=1)
    again = fit(name, spread(array), init=done.model, max_sweeps=sweeps)
    assert again.objective == pytest.approx(done.objective, 1e-6)


def test_a_start_with_a_rate_of_zero_and_a_slice_of_zeros():
    array = planted("poisson")[0].copy()
    array[3] = 0
    best = fit("poisson", array)
    assert not best.model.factors[0][3].any()
    start = best.model.changed()
    start.factors[1][:5] = 0
    assert fit("poisson", spread(array), init=start).objective == pytest.approx(best.objective)


@each_loss
def test_a_stopped_fit_resumes_to_the_same_model(folder, name):
    array, options = planted(name)[0], {"n_starts": 2, "max_sweeps": 12, "checkpoint": folder / "c"}
    fit(
        name,
        spread(array),
        callback=lambda record: record.start == 1 and record.sweep == 3,
        **options,
    )
    whole = fit(name, spread(array), **options | {"checkpoint": None})
    assert distance(whole.model, fit(name, spread(array), **options).model) < 1e-8
    with pytest.raises(InputError, match="other entry weights"):
        fit(name, spread(array), entry_weights=np.arange(1, 10), **options)


@each_loss
def test_new_samples_are_scored_in_the_loss_of_the_fit(name):
    array, weights = planted(name)[0], weights_for(name)
    result = fit(name, array, tol=1e-13, n_starts=1)
    scored = parcpd.project(
        result, spread(array[:5]), entry_weights=weights if weights is None else weights[:5]
    )
    np.testing.assert_allclose(scored.model.scores(), result.model.scores()[:5], 1e-3, 1e-3)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "huber"])
def test_a_jackknife_refit_is_the_fit_without_that_sample(name):
    array, weights = planted(name)[0][:6], weights_for(name, (6, 11, 9))
    result = fit(name, array, n_starts=1)
    refit = parcpd.jackknife(spread_for_long(array), result, entry_weights=weights).models[0]
    direct = fit(
        name, array[1:], entry_weights=None if weights is None else weights[1:], n_starts=1
    )
    assert parcpd.factor_match_score(refit, direct, skip_modes=[0]) > 1 - 1e-6
    assert parcpd.factor_match_score(result, direct, skip_modes=[0]) < 1 - 1e-5


@pytest.mark.serial
@pytest.mark.parametrize("name", ["gaussian", "poisson", "bernoulli", "gamma", "huber"])
def test_a_scan_finds_the_rank_by_held_out_loss(name):
    array = planted(name, (40, 30, 20))[0]
    options = {"loss": name, "entry_weights": weights_for(name, array.shape), "max_sweeps": 60}
    assert parcpd.scan_ranks(array, [1, 2, 3], n_starts=1, **options).suggested_rank == 2


def test_diagnostics_are_in_the_deviance():
    array = planted("poisson")[0]
    result, rates = (found := fit("poisson", array)), entries(found)
    deviances = xlogy(array, array / rates) - array + rates
    of_mean = (xlogy(array, array / array.mean()) - array + array.mean()).sum()
    diagnosis = parcpd.diagnose(result, spread(array))
    assert diagnosis["error"].value == pytest.approx(1 - deviances.sum() / of_mean)
    assert diagnosis["error"].value == pytest.approx(result.explained)
    assert diagnosis["core_consistency"].level == "unknown"
    ratios = diagnosis.slice_errors[1] ** 2 / deviances.sum(axis=(0, 2))
    np.testing.assert_allclose(ratios, ratios[0])


def test_what_a_model_cannot_hold_is_asked_for():
    array = planted("log link")[0]
    model = pickle.loads(pickle.dumps(fit("log link", array, max_sweeps=3).model))
    with pytest.raises(InputError, match="your own loss"):
        parcpd.project(model, array)
    model.own_options["loss"] = LOG_LINK
    assert parcpd.project(model, array).loss == "own:<lambda>"
    weighted = fit("gaussian", array, max_sweeps=3)
    for call in parcpd.diagnose, parcpd.project, lambda model, X: parcpd.bootstrap(X, model):
        with pytest.raises(InputError, match="entry_weights"):
            call(weighted, array)


def test_least_squares_on_sparse_counts_mentions_poisson():
    counts = np.random.default_rng(0).poisson(0.4, SHAPE)
    options = {"max_sweeps": 1, "method": "als"}
    assert "poisson" in parcpd.cp(spread(counts), 1, **options).warnings[0]
    for other in counts + 1, counts * 0.3, counts > 0:
        assert not parcpd.cp(spread(other), 1, **options).warnings


def test_separated_binary_data_get_a_warning():
    array = planted("bernoulli")[1] > 0
    assert "certain of" in " ".join(parcpd.cp(array, 2, loss="bernoulli", n_starts=1).warnings)


def spoilt(array, value):
    array = np.array(array)
    array[11, 2, 7] = value
    return array


ONES = np.ones(SHAPE)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (spoilt(ONES, -2), {"loss": "poisson"}, r"at index \(11, 2, 7\) is -2"),
        (spoilt(ONES, 0), {"loss": "gamma"}, r"above 0, but the entry at index \(11, 2, 7\)"),
        (spoilt(ONES, 2), {"loss": "bernoulli"}, r"0 or 1, but the entry at index \(11, 2, 7\)"),
        (spoilt(ONES, np.inf), {"loss": "huber"}, r"infinite entry at index \(11, 2, 7\)"),
        (0 * ONES, {"loss": "poisson"}, "is zero"),
        (ONES, {"entry_weights": spoilt(ONES, -1)}, r"at index \(11, 2, 7\) is -1"),
        (ONES, {"entry_weights": spoilt(ONES, np.nan)}, r"at index \(11, 2, 7\) is nan"),
        (ONES, {"entry_weights": np.ones(13)}, "has shape 13x1x1"),
        (ONES, {"entry_weights": 0 * ONES}, "largest of entry_weights"),
        (ONES, {"entry_weights": 1j * ONES}, "real"),
        (ONES, {"entry_weights": ONES, "method": "amdm"}, "does not support entry_weights"),
        (ONES, {"loss": "poisson", "method": "opt"}, "does not support the poisson loss"),
        (ONES, {"loss": "poisson", "center": 0}, "cannot be centred"),
        (ONES, {"loss": "poison"}, "loss must be"),
        (ONES, {"loss": "huber:x"}, "must end in a number"),
        (ONES, {"loss": parcpd.Loss(lambda x, m: 1.0, np.subtract)}, "a number for each entry"),
        (
            low_rank(SHAPE, 2),
            {"loss": parcpd.Loss(FORMULAS["gaussian"], np.subtract)},
            "not that of its value",
        ),
    ],
)
def test_bad_input_is_refused_in_words(array, options, message):
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(array), 2, **options)


@pytest.mark.skipif(WORLD.size == 1, reason="needs processes that can disagree")
def test_a_loss_that_fails_on_one_process_ends_the_call_on_all():
    calls = []

    def derivative(x, m):
        calls.append(1)
        if WORLD.rank == WORLD.size - 1 and len(calls) > 150:
            raise ZeroDivisionError("mine")
        return m - x

    loss = parcpd.Loss(FORMULAS["gaussian"], derivative)
    with pytest.raises((ZeroDivisionError, RuntimeError), match="mine"):
        parcpd.cp(spread(low_rank(SHAPE, 3)), 2, loss=loss, tol=0, max_sweeps=200)


def test_the_commands(folder, capsys):
    array, weights = planted("poisson")[0], np.linspace(1, 2, 13).reshape(-1, 1, 1)
    x, w, model, page = (str(folder / name) for name in ("x.npy", "w.npy", "m.npz", "r.html"))
    on_root(lambda: (np.save(x, array), np.save(w, weights)))
    options = f"--loss poisson --entry-weights {w} --constraints 1=unimodal,smooth:0.5 --starts 1"
    assert main(f"fit {x} -r 2 -o {model} --json -q {options}".split()) == 0
    outcome = on_root(lambda: json.loads(capsys.readouterr().out))
    constraints = {1: [parcpd.Unimodal(), parcpd.Smooth(0.5)]}
    expected = fit("poisson", array, entry_weights=weights, constraints=constraints, n_starts=1)
    assert outcome["objective"] == pytest.approx(expected.objective)
    assert main(f"validate {model} --data {x} -n 2 -q".split()) == 0
    assert main(f"project {model} {x} --entry-weights {w} -q".split()) == 0
    assert main(f"report {model} --data {x} -o {page} -q".split()) == 0
    assert "Poisson deviance" in (folder / "r.html").read_text()


def test_a_plan_counts_the_loss_and_the_weights():
    plain, counts, weighted = (
        parcpd.plan((1000,) * 3, 10, 8, **options)
        for options in ({}, {"loss": "poisson"}, {"entry_weights": True})
    )
    assert counts.seconds_per_sweep > 5 * plain.seconds_per_sweep
    assert counts.words > 3 * plain.words
    assert weighted.memory_bytes - counts.memory_bytes == 8 * 500**3
