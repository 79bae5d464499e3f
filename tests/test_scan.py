import json
import signal

import numpy as np
import pytest
from support import WORLD, assert_refused, full, low_rank, run_cli, spread, true_error, whole

import parcpd
from parcpd.diagnostics import residuals
from parcpd.diagnostics.holdout import Holdout
from parcpd.tensor import gaps

SHAPE = (14, 15, 16)


def holdout_of(X, seed=0, mask=None):
    return Holdout(residuals.Observed(X, mask), seed)


def test_the_held_out_entries_depend_on_the_seed_and_not_the_layout(monkeypatch):
    from parcpd.tensor.create import as_tensor

    array = low_rank(SHAPE, 2, noise=0.1)
    array[3, 4] = np.nan
    kept = holdout_of(as_tensor(array)).training.block == 1
    assert not kept[3, 4].any()
    assert kept.mean() == pytest.approx(0.9, abs=0.02)
    assert (kept != holdout_of(as_tensor(array), 1).training.block).mean() > 0.1
    for module in residuals, gaps:
        monkeypatch.setattr(module, "PIECE_ENTRIES", 100)
    model = parcpd.CPModel(None, [np.full((n, 1), 0.5) for n in SHAPE])
    for grid in (WORLD.size, 1, 1), (1, 1, WORLD.size):
        holdout = holdout_of(spread(np.asfortranarray(array), grid=grid))
        np.testing.assert_array_equal(whole(holdout.training), kept)
        expected = true_error(np.where(kept, np.nan, array), model)
        assert sum(holdout.shares(model)) == pytest.approx(expected**2)


@pytest.mark.parametrize("make", [spread, parcpd.distribute])
def test_a_scan_is_the_same_on_any_number_of_processes(make):
    array, options = low_rank(SHAPE, 2, noise=0.1), {"n_starts": 2, "max_sweeps": 12}
    mask = np.random.default_rng(0).random(SHAPE) > 0.03
    alone = parcpd.scan_ranks(array, [1, 2, 3], mask=mask, **options)
    scan = parcpd.scan_ranks(make(array), [3, 1, 2, 2], mask=mask, **options)
    assert scan.suggested_rank == alone.suggested_rank == 2
    assert WORLD.bcast(scan) == scan
    assert json.loads(json.dumps(scan.rows, allow_nan=False)) == list(scan)
    for key in "rank", "rel_error", "held_out_error", "stability", "core_consistency":
        assert scan.rows[1][key] == pytest.approx(alone.rows[1][key], 1e-5)
    assert scan.rows[1]["rel_error"] < 0.1 < 1.1 * scan.rows[1]["held_out_error"]


@pytest.mark.serial
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kind",
    [
        {"noise": 0},
        {"noise": 0.001},
        {"noise": 0.5},
        {"noise": 0.2, "shape": (6, 7, 8, 9)},
        {"noise": 0.01, "collinearity": 0.9},
        {"noise": 0.05, "shape": (2, 25, 30)},
        {"noise": 0.1, "missing": 0.4},
    ],
    ids=str,
)
def test_the_planted_rank_is_found(kind, seed):
    kind = {"shape": SHAPE} | kind
    missing = kind.pop("missing", 0)
    array = low_rank(rank=3, seed=seed, **kind)
    array[np.random.default_rng(seed).random(array.shape) < missing] = np.nan
    assert parcpd.scan_ranks(array, range(1, 6), seed=seed).suggested_rank == 3


@pytest.mark.serial
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f8", 1e160)])
def test_an_exact_non_negative_rank_is_found_at_any_precision(dtype, scale):
    rng = np.random.default_rng(0)
    array = (scale * full([rng.random((n, 2)) for n in SHAPE])).astype(dtype)
    scan = parcpd.scan_ranks(array, range(1, 5), nonnegative=True)
    assert scan.suggested_rank == 2 and "exactly" in scan.reason


@pytest.mark.serial
def test_the_reason_says_when_the_ranks_miss_the_answer():
    array = low_rank(SHAPE, 4, noise=0.05)
    assert "scan on" in parcpd.scan_ranks(array, [1, 2, 3]).reason
    assert "lower ranks were not scanned" in parcpd.scan_ranks(array, [5, 6]).reason
    noise = np.random.default_rng(0).standard_normal(SHAPE)
    assert "no rank scanned predicts" in parcpd.scan_ranks(noise, [1, 2]).reason


@pytest.mark.serial
def test_the_amino_acids_have_rank_3(amino):
    scan = parcpd.scan_ranks(amino, range(1, 9))
    assert scan.suggested_rank == 3
    assert scan.rows[2]["rel_error"] == pytest.approx(0.0250485, 1e-4)
    assert [row["core_consistency"] is None for row in scan] == [False] * 5 + [True] * 3


@pytest.mark.serial
def test_masked_dorrit_has_rank_4(data):
    X = parcpd.load(data / "dorrit_pls_dataset.mat", select=":,:233")
    em, ex = 250 + np.arange(233)[:, None], 230 + 5 * np.arange(18)
    mask = np.broadcast_to((em > ex + 15) & (abs(em - 2 * ex) > 15), X.shape)
    scan = parcpd.scan_ranks(X, range(1, 7), mask=mask)
    assert scan.suggested_rank == 4
    assert scan.rows[3]["rel_error"] == pytest.approx(0.0294420, 1e-4)


@pytest.mark.parametrize(
    ("ranks", "options", "words"),
    [
        (3, {}, r"range\(1, 4\)"),
        ([], {}, "empty"),
        ([0, 1], {}, "at least 1"),
        ([1, 10**9], {}, "memory"),
        ([1], {"init": (None, [np.ones((n, 1)) for n in SHAPE])}, "cannot start from a model"),
        ([1], {"fixed_modes": 0}, "cannot have fixed modes"),
        ([1], {"method": parcpd.Mahalanobis([np.eye(14) + 1, None, None])}, "holds entries out"),
        ([1], {"seeds": 1}, "did you mean"),
    ],
)
def test_what_makes_no_sense_in_a_scan_is_refused(ranks, options, words):
    with pytest.raises(parcpd.InputError, match=words):
        parcpd.scan_ranks(spread(low_rank(SHAPE, 1)), ranks, **options)


def test_gaps_are_remarked_on_once(recwarn):
    array = low_rank(SHAPE, 1, noise=0.1)
    array[5] = np.nan
    parcpd.scan_ranks(spread(array), [1, 2], n_starts=1, max_sweeps=2)
    assert [w.category for w in recwarn] == [parcpd.FitWarning] * (WORLD.rank == 0)


@pytest.mark.serial
def test_the_command_prints_a_table_or_json_and_draws(folder):
    np.save(folder / "x.npy", low_rank(SHAPE, 2, noise=0.1))
    table = run_cli("scan", "x.npy", "--ranks", "1-2,4", "--plot", "s.png", cwd=folder).stdout
    assert [line.split()[0] for line in table.splitlines()[:4]] == ["rank", "1", "2", "4"]
    assert "suggested rank 2:" in table
    assert (folder / "s.png").read_bytes().startswith(b"\x89PNG")
    done = run_cli("scan", "x.npy", "--ranks", "1-2,4", "--json", cwd=folder, processes=3)
    outcome = json.loads(done.stdout)
    assert (outcome["suggested_rank"], outcome["processes"]) == (2, 3)
    assert f"{outcome['rows'][1]['held_out_error']:#.5g}" in table

    for arguments, words in [
        (["--ranks", "3-1"], "1-8"),
        (["--ranks", "1", "--plot", "s.doc"], ".png"),
        (["--ranks", "1", "--plot", "x.npy"], "also an input"),
    ]:
        assert_refused(run_cli("scan", "x.npy", *arguments, cwd=folder), words)


def test_an_interrupted_scan_resumes_where_it_was(folder):
    array, seen = low_rank((12, 11, 10), 2, noise=0.05), []
    options = {"n_starts": 2, "max_sweeps": 8, "method": "als"}
    expected = parcpd.scan_ranks(array, [1, 2, 3], callback=seen.append, **options)
    total, options["checkpoint"] = len(seen), folder / "c"

    def signal_near_the_end(record):
        seen.append(record)
        if len(seen) == 2 * total - 12:
            signal.raise_signal(signal.SIGUSR1)

    cut = parcpd.scan_ranks(spread(array), [1, 2, 3], callback=signal_near_the_end, **options)
    assert (cut.interrupted, cut.suggested_rank, len(cut.rows)) == (True, None, 2)
    assert "SIGUSR1" in str(cut)
    resumed = parcpd.scan_ranks(spread(array), [1, 2, 3], callback=seen.append, **options)
    assert len(seen) == 2 * total
    for name in "rel_error", "held_out_error":
        assert [row[name] for row in resumed] == pytest.approx([row[name] for row in expected])
    with pytest.raises(parcpd.InputError, match="rank scan, not 2"):
        parcpd.cp(spread(array), 2, **options)


@pytest.mark.serial
def test_a_few_huge_entries_do_not_hide_the_rank():
    rng = np.random.default_rng(1)
    factors = [np.exp(2 * rng.standard_normal((n, 3))) for n in (30, 40, 50)]
    array = parcpd.CPModel(None, [f / np.linalg.norm(f, axis=0) for f in factors]).to_array()
    array += 0.01 * np.sqrt(np.mean(array**2)) * rng.standard_normal(array.shape)
    assert parcpd.scan_ranks(array, range(1, 5)).suggested_rank == 3
