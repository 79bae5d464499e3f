import json
import os
import pty
import subprocess
import termios

import numpy as np
import pytest
from support import assert_refused, command, low_rank, run_cli, run_python, true_error

import parcpd

pytestmark = pytest.mark.serial


@pytest.fixture
def array(folder):
    array = low_rank((9, 8, 7), 3, noise=0.01)
    np.save(folder / "x.npy", array)
    return array


@pytest.mark.parametrize("processes", [None, 3])
def test_from_file_to_model_and_back(folder, array, processes):
    run = {"cwd": folder, "processes": processes}
    done = run_cli("fit", "x.npy", "--rank", 3, "--json", "-o", "m.npz", **run)
    assert done.returncode == 0, done.stderr
    outcome, model = json.loads(done.stdout), parcpd.load_model(folder / "m.npz")
    assert outcome["rel_error"] == pytest.approx(true_error(array, model), 1e-9)
    assert (outcome["shape"], outcome["processes"]) == ([9, 8, 7], processes or 1)
    assert {"fit", "sweeps", "seconds", "converged", "stop_reason", "grid"} <= set(outcome)
    assert done.stderr.count("saved m.npz") == 1
    assert "\r" not in done.stderr
    assert run_cli("reconstruct", "m.npz", "-o", "y.npy", **run).returncode == 0
    np.testing.assert_allclose(np.load(folder / "y.npy"), model.to_array(), atol=1e-12)
    assert run_cli("info", "m.npz", **run).stdout.count("9x8x7") == 1
    assert json.loads(run_cli("info", "x.npy", "--json", **run).stdout)["shape"] == [9, 8, 7]
    again = run_cli("fit", "x.npy", "-r", 3, "--init", "m.npz", "--max-sweeps", 0, "--json", **run)
    assert json.loads(again.stdout)["rel_error"] == pytest.approx(outcome["rel_error"])


def test_generate_does_not_depend_on_the_process_count(folder):
    for processes in 1, 3:
        arguments = f"generate {processes}.npy --shape 70,80,61 --rank 4 --noise 0.1".split()
        assert run_cli(*arguments, cwd=folder, processes=processes).returncode == 0
    assert (folder / "1.npy").read_bytes() == (folder / "3.npy").read_bytes()


def test_default_names_never_overwrite(folder, array):
    said = [run_cli("fit", "x.npy", "-r", 2, "--quiet", cwd=folder).stderr for _ in range(2)]
    assert said == ["saved x-rank2.npz\n", "saved x-rank2-2.npz\n"]
    assert run_cli("fit", "x.npy", "-r", 2, "-q", "-o", "m.npz", cwd=folder).stderr == ""


def test_a_failed_save_leaves_no_empty_model(folder, array):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    fit = "from parcpd.cli import main; exit(main('fit x.npy -r 2 -q'.split()))"
    done = run_python("-c", f"from mpi4py import MPI; {full_disk}; {fit}", cwd=folder)
    assert_refused(done, "cannot write x-rank2.npz")
    assert [path.name for path in folder.iterdir()] == ["x.npy"]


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
def test_bad_input_gives_one_message(folder, array, arguments, cause, processes):
    assert_refused(run_cli(*arguments.split(), cwd=folder, processes=processes), cause)
    assert [path.name for path in folder.iterdir()] == ["x.npy"]


def test_more_processes_than_entries(folder):
    array = low_rank((2, 2, 2), 1, noise=0.1)
    np.save(folder / "x.npy", array)
    arguments = "fit x.npy -r 1 --grid 3,3,1 --method als --max-sweeps 5 --json".split()
    outcome = json.loads(run_cli(*arguments, cwd=folder, processes=9).stdout)
    alone = parcpd.cp(array, 1, method="als", max_sweeps=5)
    assert outcome["rel_error"] == pytest.approx(alone.rel_error, 1e-9)


def test_a_terminal_gets_a_bar(folder, array):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments = command(["-m", "parcpd", "fit", "x.npy", "-r", 2])
    subprocess.run(arguments, cwd=folder, env=os.environ, stderr=terminal, check=True)
    assert b"| sweep 0 of at most" in os.read(screen, 1 << 16)


def test_help_is_printed_once_and_loads_nothing_heavy():
    assert run_cli("fit", "--help", processes=2).stdout.count("usage:") == 1
    imports = run_python("-X", "importtime", "-m", "parcpd", "--help").stderr
    assert "argparse" in imports
    assert "numpy" not in imports


def test_metrics_and_thresholds(folder, array):
    variances = np.linspace(1, 9, 8)
    np.save(folder / "v.npy", variances)
    for arguments, method in (
        ("--metric 1=v.npy", parcpd.Mahalanobis([None, variances, None])),
        ("--threshold 2", parcpd.Hybrid(2)),
    ):
        done = run_cli(*f"fit x.npy -r 3 --max-sweeps 4 --json {arguments}".split(), cwd=folder)
        expected = parcpd.cp(array, 3, method=method, max_sweeps=4).rel_error
        assert json.loads(done.stdout)["rel_error"] == pytest.approx(expected)
    assert_refused(run_cli("fit", "x.npy", "-r", 3, "--metric", "0=v.npy", cwd=folder), "size 8")
