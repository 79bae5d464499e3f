import json
import os
import pty
import subprocess
import termios
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from support import (
    assert_refused,
    command,
    full,
    gaussian_factors,
    low_rank,
    run_cli,
    run_python,
    true_error,
)

import parcpd
from parcpd.cli import main

pytestmark = pytest.mark.serial


def without_best_fit():
    """Noise on a tensor of rank 3 that models of rank 2 approach only by diverging."""
    (a, x), (b, y), (c, z) = (factor.T for factor in gaussian_factors((9, 8, 7), 2))
    array = full([np.stack(columns, 1) for columns in ((x, a, a), (b, y, b), (c, c, z))])
    return array + 0.1 * array.std() * np.random.default_rng(0).standard_normal(array.shape)


@pytest.fixture
def array(folder):
    array = low_rank((9, 8, 7), 3, noise=0.01)
    np.save(folder / "x.npy", array)
    return array


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    """Runs a command in `folder`: in this process, which is quicker, unless `processes` is set."""
    monkeypatch.chdir(folder)

    def run(*arguments, processes=None):
        if processes:
            return run_cli(*arguments, cwd=folder, processes=processes)
        code = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run


@pytest.mark.parametrize("processes", [None, 3])
def test_from_file_to_model_and_back(folder, array, cli, processes):
    run = partial(cli, processes=processes)
    done = run("fit", "x.npy", "--rank", 3, "--json", "-o", "m.npz")
    assert done.returncode == 0, done.stderr
    outcome, model = json.loads(done.stdout), parcpd.load_model(folder / "m.npz")
    assert outcome["rel_error"] == pytest.approx(true_error(array, model), 1e-9)
    assert (outcome["shape"], outcome["processes"]) == ([9, 8, 7], processes or 1)
    assert {"fit", "sweeps", "seconds", "converged", "stop_reason", "grid"} <= set(outcome)
    assert done.stderr.count("saved m.npz") == 1
    assert "\r" not in done.stderr
    assert run("reconstruct", "m.npz", "-o", "y.npy").returncode == 0
    np.testing.assert_allclose(np.load(folder / "y.npy"), model.to_array(), atol=1e-12)
    assert run("info", "m.npz").stdout.count("9x8x7") == 1
    assert json.loads(run("info", "x.npy", "--json").stdout)["shape"] == [9, 8, 7]
    again = run("fit", "x.npy", "-r", 3, "--init", "m.npz", "--max-sweeps", 0, "--json")
    assert json.loads(again.stdout)["rel_error"] == pytest.approx(outcome["rel_error"])


def test_generate_does_not_depend_on_the_process_count(folder, cli):
    for processes in None, 3:
        arguments = f"generate {processes or 1}.npy --shape 70,80,61 --rank 4 --noise 0.1".split()
        assert cli(*arguments, processes=processes).returncode == 0
    assert (folder / "1.npy").read_bytes() == (folder / "3.npy").read_bytes()


def test_default_names_never_overwrite(folder, array, cli):
    said = [cli("fit", "x.npy", "-r", 2, "--quiet").stderr for _ in range(2)]
    assert said == ["saved x-rank2.npz\n", "saved x-rank2-2.npz\n"]
    assert cli("fit", "x.npy", "-r", 2, "-q", "-o", "m.npz").stderr == ""


@pytest.mark.parametrize("processes", [None, 3])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit absent.npy -r 2", "No such file"),
        ("fit x.npy", "--rank"),
        ("fit x.npy -r 0", "rank"),
        ("fit x.npy -r 2 -o x.npy", "also an input"),
        ("fit x.npy -r 2 -o absent/m.npz", "cannot write"),
        ("fit x.npy -r 2 --grid 5,1,1", "5 processes"),
        ("fit x.npy -r 2 --init x.npy", "as a model"),
        ("generate y.npy --shape 100000,100000,100000 -r 2", "8 PB"),
    ],
)
def test_bad_input_gives_one_message(folder, array, cli, arguments, cause, processes):
    assert_refused(cli(*arguments.split(), processes=processes), cause)
    assert [path.name for path in folder.iterdir()] == ["x.npy"]


def test_more_processes_than_entries(folder):
    array = low_rank((2, 2, 2), 1, noise=0.1)
    np.save(folder / "x.npy", array)
    arguments = "fit x.npy -r 1 --grid 3,3,1 --method als --max-sweeps 5 --json".split()
    outcome = json.loads(run_cli(*arguments, cwd=folder, processes=9).stdout)
    alone = parcpd.cp(array, 1, method="als", max_sweeps=5)
    assert outcome["rel_error"] == pytest.approx(alone.rel_error, 1e-9)


def test_a_terminal_gets_one_line_that_is_wiped_before_each_message(folder, array):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments = command(["-m", "parcpd", "fit", "x.npy", "-r", 2])
    subprocess.run(arguments, cwd=folder, env=os.environ, stderr=terminal, check=True)
    os.close(terminal)
    written = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while piece := os.read(screen, 1 << 16):
            written += piece
    os.close(screen)
    assert b" s  reading x.npy" in written and b" s  fitting rank 2" in written
    left = []
    for line in written.decode().split("\n"):
        shown = ""
        for stroke in line.split("\r"):
            shown = stroke + shown[len(stroke) :]
        left.append(shown.rstrip())
    assert left[0] == "x.npy: 9x8x7 float64 (4.03 kB) on 1 process"
    assert left[-2:] == ["saved x-rank2.npz", ""]
    assert not [line for line in left if " s  " in line]


def test_the_summary_explains_a_bounded_model(folder, cli):
    np.save(folder / "x.npy", without_best_fit())
    done = cli("fit", "x.npy", "-r", 2, "--json", "-o", "m.npz")
    assert json.loads(done.stdout)["bounded"]
    assert "the model is bounded: at this rank components would grow" in done.stderr
    findings = json.loads(cli("report", "m.npz", "-o", "r.html", "--json").stdout)
    assert findings["degeneracy"]["level"] == "problem"
    assert "The model is bounded" in (folder / "r.html").read_text("utf-8")


def test_the_summary_says_when_the_starts_shared_a_core(folder, cli, eager_compression):
    np.save(folder / "x.npy", low_rank((30, 31, 32), 2, noise=0.1))
    done = cli("fit", "x.npy", "-r", 2, "--starts", 3, "--json")
    assert json.loads(done.stdout)["shared_core"]
    assert "not independent evidence" in " ".join(done.stderr.split())


def test_help_is_printed_once_and_loads_nothing_heavy():
    assert run_cli("fit", "--help", processes=2).stdout.count("usage:") == 1
    imports = run_python("-X", "importtime", "-m", "parcpd", "--help").stderr
    assert "argparse" in imports
    assert "numpy" not in imports


def test_metrics_and_thresholds(folder, array, cli):
    variances = np.linspace(1, 9, 8)
    np.save(folder / "v.npy", variances)
    for arguments, method in (
        ("--metric 1=v.npy", parcpd.Mahalanobis([None, variances, None])),
        ("--threshold 2", parcpd.Hybrid(2)),
    ):
        done = cli(*f"fit x.npy -r 3 --max-sweeps 4 --json {arguments}".split())
        expected = parcpd.cp(array, 3, method=method, max_sweeps=4).rel_error
        assert json.loads(done.stdout)["rel_error"] == pytest.approx(expected)
    assert_refused(cli("fit", "x.npy", "-r", 3, "--metric", "0=v.npy"), "size 8")
