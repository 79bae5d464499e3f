import json
import signal

import numpy as np
import pytest
from support import WORLD, assert_refused, full, low_rank, run_cli, spread, true_error, whole

import parcpd
from parcpd.analysis.holdout import Holdout
from parcpd.analysis.rank_choice import RankChoice
from parcpd.data import missing, observed

SHAPE = (14, 15, 16)


def holdout_of(X, seed=0, mask=None):
    return Holdout(observed.Observed(X, mask), seed)


def test_the_held_out_entries_depend_on_the_seed_and_not_the_layout(monkeypatch):
    from parcpd.data.create import as_tensor

    array = low_rank(SHAPE, 2, noise=0.1)
    array[3, 4] = np.nan
    kept = holdout_of(as_tensor(array)).training.block == 1
    assert not kept[3, 4].any()
    assert kept.mean() == pytest.approx(0.9, abs=0.02)
    assert (kept != holdout_of(as_tensor(array), 1).training.block).mean() > 0.1
    for module in observed, missing:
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
@pytest.mark.slow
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
    assert parcpd.scan_ranks(array, [5, 6]).suggested_rank is None
    assert "lower ranks were not scanned" in parcpd.scan_ranks(array, [4, 5]).reason
    noise = np.random.default_rng(0).standard_normal(SHAPE)
    assert "no rank scanned predicts" in parcpd.scan_ranks(noise, [1, 2]).reason


def suggestion(errors, degenerate, bounded):
    sound = {"bounded": False, "degenerate": False, "replicates": True, "held_out_cells": [1, 1, 1]}
    rows = [
        {"rank": rank, "rel_error": error, "held_out_error": error, "n_starts": 1}
        | {"held_out_shares": [error**2 / 32] * 32}
        | sound
        | ({"degenerate": True, "bounded": bounded} if rank in degenerate else {})
        for rank, error in enumerate(errors, 1)
    ]
    return RankChoice(rows, SHAPE, np.prod(SHAPE), 1e-8).suggestion()


@pytest.mark.parametrize(("bounded", "words"), [(True, "would diverge"), (False, "cancel")])
def test_a_degenerate_rank_is_passed_over(bounded, words):
    errors = [0.5, 0.3, 0.1, 0.1]
    assert suggestion(errors, [], bounded)[0] == 3
    rank, reason = suggestion(errors, [3, 4], bounded)
    assert rank == 2 and f"rank 3 would be chosen, but its components {words}" in reason
    assert suggestion(errors, [1, 2, 3, 4], bounded)[0] is None


def test_an_exact_fit_is_suggested_though_it_cancels_but_not_if_it_is_bounded():
    rank, reason = suggestion([0.5, 0.3, 0, 0], [3], bounded=False)
    assert rank == 3 and "do not interpret" in reason
    assert suggestion([0.5, 0.3, 0, 0], [3], bounded=True)[0] == 2


@pytest.mark.serial
def test_bounded_ranks_are_marked_and_passed_over(data):
    scan = parcpd.scan_ranks(parcpd.load(data / "shao2019.nc"), [2, 3])
    assert [row["bounded"] for row in scan] == [True, True]
    assert (scan.suggested_rank, scan.interrupted) == (None, False)
    assert str(scan).count("  bounded\n") == 2 and "\nbounded: at this rank" in str(scan)
    assert scan.figure().get_suptitle() == "Suggested rank: none"


@pytest.mark.serial
def test_starts_that_shared_a_core_give_no_stability(eager_compression):
    scan = parcpd.scan_ranks(low_rank((30, 31, 32), 2, noise=0.1), [2])
    assert (scan.rows[0]["shared_core"], scan.rows[0]["stability"]) == (True, None)
    assert "of 5*" in str(scan) and "not independent" in str(scan)
    assert scan.figure().axes[1].get_legend().get_texts()[0].get_text() == "not independent"


@pytest.mark.serial
def test_a_row_finds_a_weak_component_as_a_fit_does():
    rng = np.random.default_rng(0)
    array = full([rng.gamma(0.7, 1, (n, 4)) for n in (12, 60, 6, 6)])
    array += 0.1 * array.std() * rng.standard_normal(array.shape)
    for context in array:
        for cell in rng.choice(6, rng.integers(0, 3), replace=False):
            context[:, cell] = context[:, :, cell] = np.nan
    array = array.astype(np.float32)
    scan = parcpd.scan_ranks(array, [3, 4, 5], nonnegative=True)
    assert scan.suggested_rank == 4
    assert scan.rows[1]["rel_error"] <= 1.0001 * parcpd.cp(array, 4, nonnegative=True).rel_error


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
@pytest.mark.slow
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
