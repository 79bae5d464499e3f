"""What Windows, macOS and other launchers lack or add, simulated on this machine."""

import json
import os

import numpy as np
import pytest
import threadpoolctl
from support import low_rank, run_cli, run_python

import parcpd
from parcpd.parallel import control_groups, launcher, threads
from parcpd.parallel.group import ALONE

pytestmark = pytest.mark.serial

AS_WINDOWS = """
import fcntl, os, signal, sys
import scipy.linalg, threadpoolctl  # these have builds of their own

del os.sched_getaffinity, os.sysconf, os.posix_fallocate, signal.SIGUSR1
real_open, real_fsync = os.open, os.fsync

def open_no_folder(path, *arguments, **options):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied")
    return real_open(path, *arguments, **options)

def fsync_if_writable(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(9, "Bad file descriptor")
    real_fsync(descriptor)

os.open, os.fsync = open_no_folder, fsync_if_writable
from parcpd.cli import main

assert main("convert x.npy x.mat -q".split()) == 0
assert main("fit x.mat -r 2 -q --checkpoint c -o m.npz".split()) == 0
assert "mpi4py.MPI" not in sys.modules
"""


def test_commands_need_no_mpi_library_and_no_unix_calls(folder):
    array = low_rank((7, 6, 5), 2)
    np.save(folder / "x.npy", array)
    done = run_python("-c", AS_WINDOWS, cwd=folder, env={"MPI4PY_LIBMPI": str(folder / "none.so")})
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(parcpd.load_model(folder / "m.npz").to_array(), array, atol=1e-6)


def test_a_thread_count_for_another_blas_is_honoured(monkeypatch):
    for name in threads.USER_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BLIS_NUM_THREADS", "1")
    with threadpoolctl.threadpool_limits(2):
        assert threads.thread_count(ALONE) == 1


def test_crays_count_of_processes_on_a_node(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "1024")
    monkeypatch.setenv("PMI_LOCAL_SIZE", "4")
    assert launcher.launched_on_node() == 4


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("info x.npy", {}),
        ("plan --shape 9,9,9 -r 2 -n 4", {}),
        ("fit x.npy -r 1", {"PARCPD_ALONE": "1"}),
    ],
)
def test_commands_run_in_a_shell_that_a_launcher_started(folder, command, settings):
    np.save(folder / "x.npy", np.ones((3, 2, 2)))
    shell = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "PMI_SIZE": "4", "PMI_FD": "99"}
    done = run_cli(*command.split(), "--json", cwd=folder, env=shell | settings)
    assert done.returncode == 0 and json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("variables", "typed", "alone"),
    [
        ({}, False, True),
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, False, True),
        ({"PALS_RANKID": "0"}, False, False),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, True, True),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, False, False),
    ],
)
def test_only_a_process_that_is_surely_alone_does_without_mpi(monkeypatch, variables, typed, alone):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "isatty", lambda descriptor: typed)
    assert launcher.is_alone() == alone


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 1.5), ("max 100000", np.inf)])
def test_a_containers_share_of_the_cores(folder, monkeypatch, quota, cores):
    (folder / "own").write_text("0::/job/step\n")
    (folder / "job").mkdir()
    (folder / "job/cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(control_groups, "CGROUPS", folder)
    monkeypatch.setattr(control_groups, "OWN_CGROUPS", folder / "own")
    assert control_groups.core_limit.__wrapped__() == cores


COUNTING_COMPILES = """
import os, parcpd
from parcpd.kernels.jit.builder import Kernel
original = Kernel.compile
Kernel.compile = lambda *arguments: os.write(1, b"compiled\\n") and original(*arguments)
parcpd.cp(parcpd.synthetic((330, 90, 80), 4)[0], 4, method="als", max_sweeps=2)
"""


def test_a_cold_start_compiles_each_kernel_once(folder):
    done = run_python("-c", COUNTING_COMPILES, processes=3, env={"XDG_CACHE_HOME": str(folder)})
    assert 0 < done.stdout.count("compiled") == len(list(folder.glob("parcpd/*"))), done.stderr
