"""Faults of the job itself end it with a message, never with a hang."""

import os
import shutil

import numpy as np
import pytest
import threadpoolctl
from support import ROOT, WORLD, assert_refused, low_rank, run_cli, run_python, spread

import parcpd
from parcpd.parallel import threads

FAULT_ON_PROCESS_1 = """
import sys, numpy, parcpd.solve.sweep
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    parcpd.solve.sweep.normalise = lambda *arguments: 1 / 0
"""
WATER = ROOT / "examples/water.npy"


@pytest.mark.serial
@pytest.mark.parametrize(
    "call",
    [
        f"parcpd.cp(parcpd.load('{WATER}', grid=(3, 1, 1)), 2)",
        f"from parcpd.cli import main; main(['fit', '{WATER}', '-r', '2', '--grid', '3,1,1'])",
    ],
)
def test_a_fault_on_one_process_ends_the_job(folder, call):
    done = run_python("-c", FAULT_ON_PROCESS_1 + call, processes=3, cwd=folder, timeout=60)
    assert done.returncode not in (0, 2)
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.serial
def test_a_launcher_that_does_not_match_is_explained(folder):
    done = run_cli("fit", WATER, "-r", 2, cwd=folder, env={"SLURM_STEP_NUM_TASKS": "4"})
    assert_refused(done, "4 processes", "--mpi=pmi2")


@pytest.mark.serial
def test_a_missing_mpi_library_is_explained_and_arrays_need_none(folder):
    env = {"MPI4PY_LIBMPI": str(folder / "libmpi.so"), "PMI_SIZE": "2"}
    assert_refused(run_cli("fit", WATER, "-r", 2, cwd=folder, env=env), "pip install mpich")
    script = "import parcpd; print(parcpd.cp([[1, 2], [2, 4]], 1).rel_error)"
    assert float(run_python("-c", script, env=env).stdout) < 1e-14


@pytest.mark.serial
@pytest.mark.parametrize("then", ["pass", "MPI.COMM_WORLD.Barrier()"])
def test_a_test_that_fails_on_one_process_does_not_hang_pytest(folder, then):
    shutil.copy(ROOT / "tests/conftest.py", folder)
    test = f"from mpi4py import MPI\ndef test(): assert MPI.COMM_WORLD.rank != 1, 'on one'; {then}"
    (folder / "test_one.py").write_text(test)
    done = run_python("-m", "pytest", processes=2, cwd=folder, env={"PARCPD_TEST_PATIENCE": "2"})
    assert done.returncode != 0
    assert "AssertionError: on one" in done.stdout + done.stderr


def test_thread_settings_are_restored():
    before = threadpoolctl.threadpool_info()
    parcpd.cp(spread(low_rank((5, 4, 3), 2)), 2, max_sweeps=1)
    assert threadpoolctl.threadpool_info() == before


def test_threads_share_the_cores_and_honour_the_caller(monkeypatch):
    for name in threads.USER_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    group, cores = spread(np.eye(3)).layout.group, len(threads.own_cores())
    with threadpoolctl.threadpool_limits(cores):
        assert WORLD.size * threads.thread_count(group) <= max(WORLD.size, os.cpu_count())
        assert WORLD.size > 1 or threads.thread_count(group) == cores
    with threadpoolctl.threadpool_limits(1):
        assert threads.thread_count(group) == 1
