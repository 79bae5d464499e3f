import json
import math
import os
import shutil
import signal
import subprocess
import time
import warnings

import numpy as np
import pytest
from support import (
    ROOT,
    WORLD,
    assert_refused,
    command,
    distance,
    gaussian_factors,
    low_rank,
    on_root,
    run_cli,
    spread,
    true_error,
)

import parcpd
from parcpd import InputError
from parcpd.base import archive
from parcpd.search import compress

ARRAY = low_rank((12, 11, 10), 3, noise=0.05, collinearity=0.7)
FEW_GAPS, MANY_GAPS = (
    np.random.default_rng(0).random(ARRAY.shape) > share for share in (0.05, 0.4)
)
OPTIONS = [
    {"method": "als"},
    {"method": "amdm", "init": "svd"},
    {"method": "hybrid", "ridge": 0.1},
    {"method": "opt"},
    {"method": parcpd.Hybrid(2)},
    {"method": parcpd.Mahalanobis([np.arange(1, 13), None, None])},
    {"method": "als", "n_starts": 3, "nonnegative": [0]},
    {"n_starts": 3},
    {"n_starts": 2, "mask": FEW_GAPS},
    {"n_starts": 2, "mask": MANY_GAPS},
    {"init": (None, gaussian_factors(ARRAY.shape, 3, seed=2)), "fixed_modes": [1], "tol": 0},
]


def stop_after(calls):
    seen = []
    return lambda record: seen.append(record) or len(seen) == calls


@pytest.mark.parametrize("options", OPTIONS)
def test_a_fit_resumes_on_other_grids_as_if_never_stopped(folder, options):
    expected = parcpd.cp(ARRAY, 3, max_sweeps=18, **options)
    options = options | {"max_sweeps": 18, "checkpoint": folder / "c"}
    on_root(lambda: parcpd.cp(ARRAY, 3, callback=stop_after(2), **options))
    for calls, grid in (3, (WORLD.size, 1, 1)), (5, (1, 1, WORLD.size)):
        assert not parcpd.cp(
            spread(ARRAY, grid=grid), 3, callback=stop_after(calls), **options
        ).converged
    result = parcpd.cp(parcpd.distribute(ARRAY), 3, **options)
    assert distance(result.model, expected.model) < 1e-9
    assert [record.phase for record in result.history] == [r.phase for r in expected.history]
    assert result.n_starts == expected.n_starts


def test_resuming_does_not_repeat_sweeps_and_limits_may_change(folder):
    options, seen = {"method": "als", "checkpoint": folder / "c"}, []
    parcpd.cp(spread(ARRAY), 3, max_sweeps=5, **options)
    loose = parcpd.cp(spread(ARRAY), 3, tol=1e-2, callback=seen.append, **options)
    assert seen[0].sweep == 6
    assert parcpd.cp(spread(ARRAY), 3, tol=1e-2, **options).sweeps == loose.sweeps
    assert parcpd.cp(spread(ARRAY), 3, tol=1e-4, **options).sweeps > loose.sweeps


@pytest.mark.parametrize("cut", [{"max_seconds": 0}, {"max_sweeps": 1}, {"max_sweeps": 2}])
def test_auto_resumes_around_its_core(folder, eager_compression, cut):
    array = low_rank((30, 31, 32), 3, noise=0.3)
    expected = parcpd.cp(array, 3)
    assert parcpd.cp(spread(array), 3, checkpoint=folder / "c", **cut).history[0].phase == "core"
    result = parcpd.cp(spread(array), 3, checkpoint=folder / "c")
    assert distance(result.model, expected.model) < 1e-9
    assert (result.sweeps, result.n_starts) == (expected.sweeps, expected.n_starts)


def nudged(array):
    array = array.copy()
    array[7, 5, 3] += 1e-5
    return array


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (nudged(ARRAY), {}, "other data"),
        (ARRAY[::-1], {}, "other data"),
        (2 * ARRAY, {}, "other data"),
        (ARRAY, {"mask": FEW_GAPS}, "other data"),
        (ARRAY[:5], {}, "shape"),
        (ARRAY, {"rank": 2}, "rank 3, not 2"),
        (ARRAY, {"seed": 1}, "seed"),
        (ARRAY, {"method": "als"}, "method"),
        (ARRAY, {"nonnegative": True}, "nonnegative"),
    ],
)
def test_a_foreign_checkpoint_is_refused_and_left_alone(folder, array, options, message):
    base = {"rank": 3, "max_sweeps": 1, "n_starts": 1, "checkpoint": folder / "c"}
    parcpd.cp(spread(ARRAY), **base)
    before = (folder / "c").read_bytes()
    with pytest.raises(InputError, match=message):
        parcpd.cp(spread(array), **base | options)
    assert (folder / "c").read_bytes() == before


def test_a_damaged_checkpoint_is_refused_and_left_alone(folder):
    path = folder / "c"
    parcpd.cp(spread(ARRAY), 3, max_sweeps=1, n_starts=1, checkpoint=path).model.save(
        folder / "m.npz"
    )
    good = on_root(path.read_bytes)
    flipped = good[:600] + bytes([good[600] ^ 1]) + good[601:]
    for content in b"", good[:-30], flipped, b"notes", (folder / "m.npz").read_bytes():
        WORLD.Barrier()
        on_root(lambda: path.write_bytes(content))  # noqa: B023
        with pytest.raises(InputError, match="damaged, or is not"):
            parcpd.cp(spread(ARRAY), 3, n_starts=1, checkpoint=path)
        assert path.read_bytes() == content


@pytest.mark.filterwarnings("ignore::parcpd.FitWarning")
def test_a_full_disk_keeps_the_last_checkpoint_and_the_fit(folder, monkeypatch):
    options = {"method": "als", "checkpoint": folder / "c", "checkpoint_every": 0}
    parcpd.cp(spread(ARRAY), 3, max_sweeps=2, **options)
    before = (folder / "c").read_bytes()

    def disk_full(file, *arrays, **named):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    assert parcpd.cp(spread(ARRAY), 3, max_sweeps=5, **options).sweeps == 5
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


def test_a_signal_to_one_process_saves_and_the_callers_handler_is_kept(folder):
    heard, last = [], WORLD.rank == WORLD.size - 1

    def handler(number, frame):
        heard.append(number)

    def callback(record):
        if record.sweep == 4 and last:
            signal.raise_signal(signal.SIGUSR1)

    previous, on_interrupt = signal.signal(signal.SIGUSR1, handler), signal.getsignal(signal.SIGINT)
    options = {"method": "als", "checkpoint": folder / "c", "max_sweeps": 6}
    result = parcpd.cp(spread(ARRAY), 3, callback=callback, **options)
    assert signal.signal(signal.SIGUSR1, previous) is handler
    assert signal.getsignal(signal.SIGINT) is on_interrupt
    assert (result.sweeps, result.interrupted, heard) == (4, True, [signal.SIGUSR1] * last)
    assert parcpd.cp(spread(ARRAY), 3, **options).sweeps == 6


def test_files_of_format_version_1_open(folder):
    """The files in tests/stored were written by version 0.1.0, and must never be rewritten."""
    array = np.cos(np.arange(120.0).reshape(4, 5, 6) ** 1.5)
    on_root(lambda: shutil.copy(ROOT / "tests/stored/checkpoint-1.npz", folder / "c"))
    model = parcpd.load_model(ROOT / "tests/stored/model-1.npz")
    options = {"n_starts": 2, "checkpoint": folder / "c"}
    resumed = parcpd.cp(spread(array), 2, max_sweeps=0, **options)
    assert resumed.sweeps == len(model.metadata["history"]) == 15
    assert distance(resumed.model, model) < 1e-12
    assert parcpd.cp(spread(array), 2, max_sweeps=17, **options).rel_error <= resumed.rel_error


def waves(shape):
    """Of rank 3 with a little noise, and free of any generator's stream."""
    indices = [np.arange(n)[:, None] for n in shape]
    factors = [np.cos((i + 1.0) ** 1.5 * np.arange(1, 4) + k) for k, i in enumerate(indices)]
    array = np.einsum("ir,jr,kr->ijk", *factors)
    # NumPy's power rounds differently with AVX-512, and these phases are too large to forgive that.
    phases = np.fromiter((math.pow(i, 1.5) for i in range(array.size)), float)
    return array + 0.05 * np.cos(phases).reshape(shape)


@pytest.mark.parametrize(
    ("name", "shape", "method", "saved"),
    [
        ("mid-search", (12, 11, 10), "auto", 1),
        ("handed-over", (12, 11, 10), "hybrid", 15),
        ("core", (150, 140, 130), "auto", 0),
    ],
)
def test_checkpoints_of_version_0_2_resume_to_the_same_model(folder, name, shape, method, saved):
    on_root(lambda: shutil.copy(ROOT / f"tests/stored/checkpoint-1-{name}.npz", folder / "c"))
    X, seen = parcpd.distribute(waves(shape)), []
    resumed = parcpd.cp(X, 3, method=method, checkpoint=folder / "c", callback=seen.append)
    assert resumed.converged
    assert distance(resumed.model, parcpd.cp(X, 3, method=method).model) < 1e-5
    assert (seen[0].start, seen[0].sweep) >= (0, saved + 1)


def test_a_checkpoint_that_fails_is_reported(folder, monkeypatch):
    def disk_full(file, *arrays, **named):
        raise OSError(28, "No space left on device")

    options = {"max_sweeps": 1, "n_starts": 1}
    assert not parcpd.cp(spread(ARRAY), 3, checkpoint=folder / "a", **options).checkpoint_failed
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with warnings.catch_warnings(action="ignore"):
        assert parcpd.cp(spread(ARRAY), 3, checkpoint=folder / "b", **options).checkpoint_failed


def test_a_scan_writes_its_checkpoint_when_it_is_due_and_not_for_each_fit(folder, monkeypatch):
    writes, write = [], archive.write_archive
    monkeypatch.setattr(
        "parcpd.search.checkpoint.write_archive", lambda *a, **k: writes.append(write(*a, **k))
    )
    parcpd.scan_ranks(spread(ARRAY), [1, 2, 3], n_starts=1, max_sweeps=2, checkpoint=folder / "c")
    assert WORLD.bcast(len(writes)) == 1


@pytest.mark.serial
@pytest.mark.parametrize(
    ("name", "processes"),
    [("INT", None), ("TERM", None), ("USR1", 3), ("USR2", None), ("XCPU", None), ("HUP", None)],
)
def test_signals_save_the_work_and_exit_75(folder, name, processes):
    np.save(folder / "x.npy", ARRAY)
    fit = "fit x.npy -r 3 --method als --tol 0 --checkpoint c -o m.npz --json".split()
    endless = command(
        ["-m", "parcpd", *fit, "--max-sweeps", 10**9, "--checkpoint-every", 0.05], processes
    )
    with subprocess.Popen(
        endless, cwd=folder, env=os.environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as job:
        while not (folder / "c").exists() and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(getattr(signal, f"SIG{name}"))
        outcome = json.loads(job.communicate(timeout=120)[0])
    assert job.returncode == 75
    assert name in outcome["stop_reason"]
    assert parcpd.load_model(folder / "m.npz").metadata["converged"] is False
    sweeps = outcome["sweeps"] + 3
    done = run_cli(*fit, "--max-sweeps", sweeps, cwd=folder, processes=2)
    assert (done.returncode, json.loads(done.stdout)["sweeps"]) == (0, sweeps)
    assert_refused(run_cli(*fit, "--seed", 1, cwd=folder), "seed 0, not 1")
    assert_refused(run_cli(*fit, "-o", "c", cwd=folder), "also the checkpoint")


def test_the_search_of_a_core_advances_over_runs_that_are_each_too_short(
    folder, eager_compression, monkeypatch
):
    monkeypatch.setattr("parcpd.search.monitor.AGREEMENT_SECONDS", 0)
    array, options = low_rank((30, 31, 32), 2), {"max_seconds": 0, "checkpoint": folder / "c"}
    assert any(parcpd.cp(spread(array), 2, n_starts=2, **options).converged for _ in range(40))


def stop_at_core(monkeypatch, number):
    """Ends a fit after the first sweep on its core of that number. Returns the cores searched."""
    fits, search = [], compress.Compress._searched

    def stopping(stage, problem, core, monitor):
        monitor.max_seconds = 0 if len(fits) + 1 == number else np.inf
        fits.append(search(stage, problem, core, monitor))
        return fits[-1]

    monkeypatch.setattr(compress.Compress, "_searched", stopping)
    return fits


def test_a_stop_in_a_later_core_keeps_the_earlier_cores_model(eager_compression, monkeypatch):
    fits = stop_at_core(monkeypatch, 2)
    result = parcpd.cp(spread(low_rank((40, 41, 42), 2, noise=0.01)), 3, n_starts=1)
    assert len(fits) == 2
    assert result.rel_error <= fits[0].error * (1 + 1e-9)


def test_a_stop_among_the_imputations_keeps_the_best_and_resumes(
    folder, eager_compression, monkeypatch
):
    array = low_rank((30, 31, 32), 3, noise=0.01, collinearity=0.7)
    array[np.random.default_rng(0).random(array.shape) < 0.4] = np.nan
    with monkeypatch.context() as patch:
        fits = stop_at_core(patch, 2)
        stopped = parcpd.cp(spread(array), 3, checkpoint=folder / "c")
    assert (len(fits), stopped.converged) == (2, False)
    assert stopped.rel_error == pytest.approx(true_error(array, stopped.model))
    first, layout = fits[0].model, fits[0].core.tucker.layout
    factors = [layout.all_rows(*pair) for pair in enumerate(first.factors)]
    scaled = array / np.sqrt(np.nansum(array**2))
    assert stopped.rel_error <= true_error(scaled, (first.weights, factors)) + 1e-9
    result = parcpd.cp(spread(array), 3, checkpoint=folder / "c")
    assert distance(result.model, parcpd.cp(array, 3).model) < 1e-7


def test_auto_goes_on_to_a_tighter_tolerance(folder):
    array = np.random.default_rng(0).random((12, 11, 10))
    loose = parcpd.cp(array, 3, tol=1e-4, checkpoint=folder / f"c{WORLD.rank}")
    tight = parcpd.cp(array, 3, checkpoint=folder / f"c{WORLD.rank}")
    assert tight.sweeps > loose.sweeps
    assert "max_sweeps" not in tight.stop_reason


def test_a_saved_core_serves_where_compression_no_longer_pays(folder, eager_compression, policy):
    tensor, path = spread(low_rank((40, 41, 42), 3, noise=0.05)), folder / "c"
    assert parcpd.cp(tensor, 3, checkpoint=path, max_seconds=0).history[0].phase == "core"
    policy(cheaper=float("inf"))
    assert parcpd.cp(tensor, 3, checkpoint=path).converged
