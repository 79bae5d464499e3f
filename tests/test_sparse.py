"""Sparse storage, against the same tensor stored dense, against formulas and against pyttb."""

import gzip
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy
from support import (
    WORLD,
    distance,
    einsum_mttkrp,
    full,
    gaussian_factors,
    on_root,
    true_error,
    whole,
)

import parcpd
from parcpd import InputError
from parcpd.cli import main
from parcpd.io.formats import entry_text
from parcpd.kernels.sparse import entry_list, entry_rows, sorting
from parcpd.parallel.group import ALONE

pytestmark = pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
SHAPES = [(17, 13), (13, 11, 9), (7, 6, 9, 5), (5, 6, 4, 7, 5), (4, 5, 3, 4, 5, 4)]
HUGE = (10**5,) * 4


def listing(shape, share=0.5, seed=0):
    """With repeats, and with an empty slice in the first and the last mode."""
    rng = np.random.default_rng(seed)
    count = int(share * np.prod(shape))
    indices = np.column_stack([rng.integers(n, size=count) for n in shape])
    indices = indices[(indices[:, 0] != 1) & (indices[:, -1] != shape[-1] - 1)]
    return indices, full(gaussian_factors(shape, 2))[*indices.T] + rng.normal(0, 0.1, len(indices))


def as_array(indices, values, shape, unlisted="zero"):
    array = np.full(shape, np.nan if unlisted == "missing" else 0.0)
    array[*indices.T] = 0
    np.add.at(array, tuple(indices.T), values)
    return array


def both(shape, unlisted="zero", change=lambda values: values, share=0.5):
    indices, values = listing(shape, share)
    own = slice(WORLD.rank, None, WORLD.size)
    parts = indices[own], change(values)[own], shape, unlisted
    sparse = parcpd.from_entries(*parts, root=None, storage="sparse")
    return sparse, as_array(indices, change(values), shape, unlisted)


def counts(values):
    return np.round(np.abs(values) * 2)


@pytest.fixture
def small_runs(monkeypatch):
    """So that small tensors take the paths of large ones."""
    monkeypatch.setattr(entry_rows, "LEAST_TURN", 16)
    monkeypatch.setattr(entry_rows, "CACHE_BYTES", 200)
    monkeypatch.setattr(entry_rows, "PIECE_NUMBERS", 100)
    monkeypatch.setattr(entry_text, "PIECE_BYTES", 200)
    monkeypatch.setattr("parcpd.kernels.tall.is_tall", lambda A: A.size > 0)


@pytest.mark.parametrize("shape", SHAPES, ids=len)
@pytest.mark.parametrize("method", ["als", "amdm"])
@pytest.mark.parametrize("unlisted", ["zero", "missing"])
def test_the_iterates_are_those_of_dense_storage(engine, small_runs, shape, method, unlisted):
    sparse, array = both(shape, unlisted, share=1.2)
    options = {"method": method, "tol": 0, "max_sweeps": 5}
    ours, dense = parcpd.cp(sparse, 2, **options), parcpd.cp(array, 2, **options)
    assert distance(dense.model, ours.model) < 1e-8
    assert ours.rel_error == pytest.approx(true_error(array, ours.model), 1e-9)
    assert ours.missing == dense.missing
    errors = [[record.rel_error for record in fit.history] for fit in (ours, dense)]
    np.testing.assert_allclose(*errors, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES[1:4], ids=len)
@pytest.mark.parametrize("rank", [3, 70])
def test_every_split_gives_the_mttkrps(engine, small_runs, monkeypatch, shape, rank):
    order, factors = len(shape), gaussian_factors(shape, rank)
    for start, stop in (0, 1), (0, 2), (1, 2), (1, order - 1):
        split = tuple(range(start, stop)), (*range(stop, order), *range(start))
        monkeypatch.setattr(entry_list.EntryList, "cheapest_split", lambda self, s=split: s)
        sparse, array = both(shape, share=0.02 if start else 0.5)
        for mode in range(order):
            expected = einsum_mttkrp(array, factors, mode)
            np.testing.assert_allclose(parcpd.mttkrp(sparse, factors, mode), expected, atol=1e-10)
        options = {"method": "als", "tol": 0, "max_sweeps": 3}
        fits = [parcpd.cp(X, 1, **options).model for X in (array, sparse)]
        assert distance(*fits) < 1e-8


def test_the_split_is_taken_only_where_tuples_repeat():
    rng, count = np.random.default_rng(0), 100_000
    paper, others = rng.integers(900, size=count), rng.integers(900, size=(2, count))

    def split(*columns):
        arguments = np.column_stack(columns), np.ones(count), (900,) * len(columns)
        return parcpd.from_entries(*arguments, comm=ALONE).listed.cheapest_split()

    assert split(paper, paper * 7 % 900, others[0], paper % 17) == ((2,), (3, 0, 1))
    assert split(paper, *others) is None


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize(
    "options",
    [
        {"nonnegative": True},
        {"ridge": 0.3},
        {"constraints": {0: "smooth:1", 1: "unimodal", 2: "orthogonal"}},
        {"loss": "poisson"},
        {"loss": "poisson", "ridge": 0.1, "constraints": {1: "smooth:1"}},
        {"method": "opt"},
        {"method": "hybrid"},
    ],
    ids=str,
)
def test_options_give_the_model_of_dense_storage(engine, unlisted, options):
    sparse, array = both(SHAPES[1], unlisted, counts, 1.2)
    start = parcpd.cp(array, 2, nonnegative=True, max_sweeps=0).model
    options = {"method": "als", "tol": 0, "max_sweeps": 6, "init": start} | options
    ours, dense = parcpd.cp(sparse, 2, **options), parcpd.cp(array, 2, **options)
    assert distance(dense.model, ours.model) < 1e-7
    assert (ours.objective, ours.rel_error) == pytest.approx((dense.objective, dense.rel_error))


@pytest.mark.serial
def test_splatts_tensor_agrees_with_pyttb(data):
    import pyttb

    X, rows = parcpd.load(data / "splatt_med.tns"), np.loadtxt(data / "splatt_med.tns")
    factors = gaussian_factors(X.shape, 4)
    theirs = pyttb.sptensor.from_aggregator(rows[:, :3].astype(int) - 1, rows[:, 3:], X.shape)
    model, _, outcome = pyttb.cp_als(theirs, 4, 0, 4, init=pyttb.ktensor(factors), printitn=0)
    for tensor in X, theirs:
        ours = parcpd.cp(tensor, 4, method="als", init=(None, factors), tol=0, max_sweeps=4)
        assert ours.fit == pytest.approx(outcome["fit"], 1e-8)
        assert parcpd.factor_match_score(ours, model) > 1 - 1e-8


def test_auto_finds_exact_blocks_in_a_shape_past_2_to_the_63():
    rng = np.random.default_rng(0)
    blocks = [np.ix_(*(rng.choice(n, 4, replace=False) for n in HUGE)) for _ in range(2)]
    indices = np.vstack(
        [np.column_stack([a.ravel() for a in np.broadcast_arrays(*b)]) for b in blocks]
    )
    X = parcpd.from_entries(indices, np.repeat([1.5, 2.5], 256), HUGE)
    result = parcpd.cp(X, 2, n_starts=2)
    assert (X.size > 2**63, result.converged) == (True, True)
    assert result.rel_error < 1e-8
    np.testing.assert_allclose(result.model.at(indices), np.repeat([1.5, 2.5], 256))
    assert abs(result.model.at([0, 0, 0, 0])) < 1e-12


def test_auto_completes_a_tensor_from_a_few_entries():
    X, planted = parcpd.synthetic((70, 60, 50), 3, nonzeros=6000, unlisted="missing", noise=0.01)
    assert X.nonzeros == pytest.approx(6000, 0.02)
    assert distance(planted, parcpd.cp(X, 3, n_starts=2, tol=1e-6).model) < 0.005


def test_auto_completes_positive_data_from_its_first_start():
    rng, shape = np.random.default_rng(5), (150, 140, 130)
    planted = parcpd.CPModel(None, [rng.random((length, 6)) for length in shape])
    seen, held = rng.integers(shape, size=(2, 20_000, 3))
    seen = np.unique(seen, axis=0)
    X = parcpd.from_entries(seen, planted.at(seen), shape, "missing", storage="sparse")
    model = parcpd.cp(X, 6, n_starts=1, max_sweeps=150).model
    np.testing.assert_allclose(model.at(held), planted.at(held), rtol=0.05)


@pytest.mark.parametrize("shape", [(120, 110, 100), (24, 22, 20, 21)])
def test_a_completion_of_centred_data_is_near_its_end_after_three_sweeps(shape):
    X, _ = parcpd.synthetic(shape, 5, nonzeros=70_000, unlisted="missing", noise=0.1)
    assert parcpd.cp(X, 5, n_starts=1, max_sweeps=3).rel_error < 0.11


@pytest.mark.parametrize("options", [{"max_sweeps": 0}, {"max_sweeps": 4}, {"nonnegative": True}])
def test_a_search_in_float32_reports_the_true_error(engine, small_runs, monkeypatch, options):
    monkeypatch.setattr("parcpd.terms.sparse_terms.FLOAT32_FROM_ENTRIES", 0)
    sparse, array = both((9, 200, 7), change=counts, share=0.2)  # the long mode is updated first
    result = parcpd.cp(sparse, 2, n_starts=2, **options)
    assert result.rel_error == pytest.approx(true_error(array, result.model), 1e-11)
    assert np.linalg.norm(result.model.factors[1], axis=0) == pytest.approx(1, 1e-12)


def test_a_search_that_begins_in_float32_ends_an_exact_fit_in_float64(small_runs, monkeypatch):
    monkeypatch.setattr("parcpd.terms.sparse_terms.FLOAT32_FROM_ENTRIES", 0)
    array = full([A * (A > 0) for A in gaussian_factors((9, 200, 7), 2)])
    X = parcpd.from_entries(np.argwhere(array), array[array != 0], array.shape, storage="sparse")
    assert true_error(array, parcpd.cp(X, 2).model) < 1e-8


def test_auto_finds_the_rates_of_events():
    X, planted = parcpd.synthetic((60, 50, 40), 3, nonzeros=20_000)
    array, result = whole(X), parcpd.cp(X, 3, loss="poisson", n_starts=2, tol=1e-6)
    rates = result.model.to_array()
    assert result.objective == pytest.approx((rates - xlogy(array, rates)).sum())
    assert parcpd.factor_match_score(result, planted) > 0.95
    alone = parcpd.synthetic((60, 50, 40), 3, nonzeros=20_000, comm=ALONE)[0]
    np.testing.assert_array_equal(array, alone)


@pytest.mark.parametrize(
    ("unlisted", "loss"), [("zero", "gaussian"), ("missing", "gaussian"), ("zero", "poisson")]
)
def test_diagnostics_scores_and_checkpoints_match_dense_storage(folder, unlisted, loss):
    sparse, array = both(SHAPES[1], unlisted, counts, 1.2)
    options = {"loss": loss, "n_starts": 1, "max_sweeps": 12}
    parcpd.cp(sparse, 2, checkpoint=folder / "c", callback=lambda s: s.sweep == 4, **options)
    result = parcpd.cp(sparse, 2, checkpoint=folder / "c", **options)
    assert distance(parcpd.cp(sparse, 2, **options).model, result.model) < 1e-8
    ours, dense = (parcpd.diagnose(result, X) for X in (sparse, array))
    for mode in range(3):
        np.testing.assert_allclose(ours.slice_errors[mode], dense.slice_errors[mode], 1e-6, 1e-7)
    for name in "error", "gaps":
        assert ours[name].value == pytest.approx(dense[name].value)
    scores = [parcpd.project(result, X).model.scores() for X in (sparse, array)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.serial
@pytest.mark.parametrize(
    ("unlisted", "loss"), [("zero", "gaussian"), ("missing", "gaussian"), ("zero", "poisson")]
)
def test_a_scan_finds_the_rank(unlisted, loss):
    noise = 0.1 * (unlisted == "missing")
    X, _ = parcpd.synthetic((90, 80, 70), 2, nonzeros=9000, unlisted=unlisted, noise=noise)
    assert parcpd.scan_ranks(X, [1, 2, 3], loss=loss, n_starts=2, max_sweeps=60).suggested_rank == 2


def test_skewed_entries_are_balanced_and_only_touched_rows_are_held():
    rng, shape = np.random.default_rng(0), (50_000, 3000, 700)
    indices = np.column_stack([rng.zipf(1.3, 60_000) % n for n in shape])
    indices[:30_000, 0] = 5  # one slice holds half
    X = parcpd.from_entries(indices, np.ones(len(indices)), shape)
    own, _ = X.entries()
    assert X.nonzeros == len(np.unique(indices, axis=0))
    assert len(own) <= 1.1 * X.nonzeros / WORLD.size
    assert X.layout.block_shape[0] <= len(np.unique(own[:, 0])) + shape[0] / WORLD.size + 1
    planned = parcpd.plan(X, 4, WORLD.size)
    assert planned.nonzeros == pytest.approx(max(WORLD.allgather(len(own))), 0.1)
    assert planned.block == pytest.approx(
        np.max(WORLD.allgather(X.layout.block_shape), axis=0), 0.1
    )


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz", "x.txt", "x.npy"])
@pytest.mark.parametrize("unlisted", ["zero", "missing"])
def test_saved_entries_come_back(engine, small_runs, folder, name, unlisted):
    sparse, array = both(SHAPES[1], unlisted)
    if (name, unlisted) == ("x.txt", "missing"):
        with pytest.raises(InputError, match="no missing entries"):
            parcpd.save(folder / name, sparse)
        return
    parcpd.save(folder / name, sparse)
    for storage in "dense", "sparse":
        X = parcpd.load(folder / name, storage=storage)
        assert X.storage == storage
        np.testing.assert_array_equal(whole(X), whole(sparse))
    np.testing.assert_allclose(whole(sparse), array)
    part = parcpd.load(folder / name, select="2:,::2", exclude={2: [0, 3]}, storage="sparse")
    np.testing.assert_allclose(whole(part), np.delete(array[2:, ::2], [0, 3], 2))


@given(st.lists(st.lists(st.text("0123456789.-+e #", max_size=18), max_size=3), max_size=4))
def test_the_compiled_reader_agrees_with_python_or_declines(lines):
    text = "\n".join(" ".join(words) for words in lines)
    if (columns := entry_text._compiled_columns(text.encode(), 1)) is not None:
        assert np.vstack(columns).T.tolist() == [
            list(map(float, line.split())) for line in text.split("\n") if line.split()
        ]


@given(st.lists(st.decimals(-1e7, 1e7, places=7), min_size=1, max_size=9))
def test_the_compiled_reader_takes_plain_numbers_exactly(numbers):
    text = "\r\n".join(f"12\t{number:f}" for number in numbers)
    assert entry_text._compiled_columns(text.encode(), 1)[1].tolist() == list(map(float, numbers))


@pytest.mark.parametrize(
    ("word", "index"),
    [("7.00", 7), ("4294967295", 2**32 - 1), ("4294967296", None), ("7.5", None), ("-7", None)],
)
def test_the_compiled_reader_takes_only_whole_indices_that_fit(word, index):
    columns = entry_text._compiled_columns(f"1 {word} 2.5".encode(), 2)
    assert (columns and columns[0][1, 0]) == index


def test_indices_and_values_may_outgrow_their_types_late_in_a_file(engine, small_runs, folder):
    indices = np.column_stack([np.arange(3000) * 30, np.arange(3000) % 7])
    values = np.where(np.arange(3000) < 2900, 2.0, 0.1)
    on_root(
        lambda: np.savetxt(folder / "x.tns", np.column_stack([indices + 1, values]), "%d %d %g")
    )
    loaded = parcpd.load(folder / "x.tns", storage="sparse")
    np.testing.assert_array_equal(whole(loaded), as_array(indices, values, loaded.shape))


@given(st.lists(st.integers(0, 5), max_size=30))
def test_entries_are_sorted_into_rows_stably(engine, keys):
    places = np.arange(len(keys), dtype=np.uint32)
    starts, (moved,) = sorting.sorted_into_rows(np.array(keys, np.uint16), 6, [places])
    assert moved.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert starts.tolist() == [sum(key < row for key in keys) for row in range(7)]


@given(st.lists(st.integers(0, 5), max_size=30))
def test_sorting_is_stable_and_marks_new_keys(keys):
    order, is_new = sorting.sorted_order(np.array(keys, int).__getitem__, len(keys))
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert is_new[:-1].sum() == len(set(keys))


@pytest.mark.parametrize("opener", [open, gzip.open])
@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("3 4 1.5", {}, "line 77, '3 4 1.5', has 3 numbers"),
        ("3 4 5 abc", {}, "on line 77, 'abc' is not a number"),
        ("3 4 5 inf", {}, "line 77 has the value inf"),
        ("3 4 5 nan", {"storage": "sparse"}, "line 77 has the value nan"),
        ("3 -4 5 1", {}, "line 77 has the index -4 in mode 1"),
        ("3 4.5 5 1", {}, "line 77 has the index 4.5 in mode 1"),
        ("3 4 10 1", {"shape": (9, 9, 9)}, "line 77 has the index 10 in mode 2, which is outside"),
        ("3 0 5 1", {"index_base": 1}, "line 77 has the index 0 in mode 1, but indices start at 1"),
        ("3 4 5000000000000 1", {}, r"9x9x5000000000000 tensor needs \d+ TB"),
    ],
)
def test_a_bad_line_gets_one_message(engine, small_runs, folder, opener, line, options, message):
    def write():
        with opener(folder / "x.tns", "wt") as file:
            file.write("# a title\n\n" + "9 9 9 1\n" * 74 + f"{line}\n" + "1 1 1 2\n" * 40)

    on_root(write)
    with pytest.raises(InputError, match=message):
        parcpd.load(folder / "x.tns", **options)


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        ([[0, 0, 0], [1, 5, 0]], [1, 2], "entry 1 has the index 5 in mode 1"),
        ([[0, 0, -1]], [1], "indices start at 0"),
        ([[0, 0]], [1], "a column for each of 3 modes"),
        ([[0, 1, 2]], [np.nan], r"index \(0, 1, 2\) is nan"),
        ([[0, 1, 2]], [1j], "real numbers"),
    ],
)
def test_bad_entries_are_refused(indices, values, message):
    with pytest.raises(InputError, match=message):
        parcpd.from_entries(indices, values, (5, 5, 5), storage="sparse")


@pytest.mark.parametrize(
    "call",
    [
        lambda X: parcpd.cp(X, 2, center=0),
        lambda X: parcpd.cp(X, 2, loss="huber"),
        lambda X: parcpd.cp(X, 2, entry_weights=1),
        lambda X: parcpd.cp(X, 2, mask=np.ones(X.shape)),
        lambda X: parcpd.cp(X, 2, method=parcpd.Mahalanobis([None, np.ones(11), None])),
        lambda X: parcpd.cp(X, 2, method=parcpd.Mahalanobis([None, np.eye(11) + 0.1, None])),
        lambda X: parcpd.bootstrap(X, (None, gaussian_factors(X.shape, 2))),
        lambda X: parcpd.core_consistency(X, (None, gaussian_factors(X.shape, 2))),
        parcpd.singular_vectors,
        lambda X: X.block,
    ],
)
def test_what_needs_a_dense_tensor_is_refused(call):
    with pytest.raises(InputError, match="a dense tensor"):
        call(both(SHAPES[1])[0])


def test_large_sparse_objects_stay_sparse_and_small_ones_become_dense():
    from scipy.sparse import coo_array

    for length, storage in (6, "dense"), (10**5, "sparse"):
        matrix = coo_array(([3.0, 1, 1], ([0, 5, 5], [2, 4, 4])), (length, length))
        X = parcpd.distribute(matrix.tocsr())
        assert X.storage == storage
        for tensor in X, matrix:
            assert parcpd.cp(tensor, 1, n_starts=1).model.weights == pytest.approx([3])
    alone = parcpd.distribute(matrix, comm=ALONE)
    assert pickle.loads(pickle.dumps(alone)).entries()[1].tolist() == [3, 2]


def test_the_commands(folder, capsys):
    x, model, page = (str(folder / name) for name in ("x.tns.gz", "m.npz", "r.html"))

    def outcome(line):
        assert main(f"{line} --json".split()) == 0
        return on_root(lambda: json.loads(capsys.readouterr().out))

    outcome(f"generate {x} --shape 900,300,200 -r 2 --nonzeros 3000 -q")
    facts = outcome(f"info {x} -q")
    assert (facts["storage"], facts["shape"]) == ("sparse", [900, 300, 200])
    assert outcome(f"plan {x} -r 2 -n 4")["nonzeros"] == pytest.approx(facts["listed"] / 4, 0.1)
    assert outcome(f"fit {x} -r 2 --loss poisson --starts 1 -o {model} -q")["storage"] == "sparse"
    assert outcome(f"report {model} --data {x} -o {page} -q")["error"]["value"] > 0


@pytest.mark.parametrize("heavy_entries", [300, 10**6])
def test_auto_keeps_the_largest_of_many_clusters(monkeypatch, heavy_entries):
    monkeypatch.setattr("parcpd.search.pruning.HEAVY_ENTRIES", heavy_entries)
    monkeypatch.setattr("parcpd.search.pruning.ENTRIES_PER_ROW", 0)
    sizes, cube = 0.95 ** np.arange(50), np.argwhere(np.ones((3, 3, 3)))
    indices = np.vstack([cube + 3 * cluster for cluster in range(50)])
    X = parcpd.from_entries(indices, sizes.repeat(27), (150,) * 3, storage="sparse")
    best = np.linalg.norm(sizes[6:]) / np.linalg.norm(sizes)
    assert parcpd.cp(X, 6, n_starts=1, effort=2).rel_error < 1.03 * best
    assert parcpd.cp(X, 6, method="als").rel_error > 1.03 * best
