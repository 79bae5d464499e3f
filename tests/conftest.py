"""Lets the suite run under mpiexec, where a failure on one process must not hang the others."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from mpi4py import MPI

MEETINGS = MPI.COMM_WORLD.Dup()
PATIENCE_SECONDS = float(os.environ.get("PARCPD_TEST_PATIENCE", 30))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if MEETINGS.rank > 0:
        config.get_terminal_writer()._file = open(os.devnull, "w")  # noqa: SIM115


def pytest_collection_modifyitems(config, items):
    """Serial tests are left out under mpiexec. Hypothesis tests are serial: they shrink alone."""
    if MEETINGS.size > 1:
        marks = {item: {mark.name for mark in item.iter_markers()} for item in items}
        config.hook.pytest_deselected(
            items=[i for i in items if marks[i] & {"serial", "hypothesis"}]
        )
        items[:] = [item for item in items if not marks[item] & {"serial", "hypothesis"}]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    """The processes meet after each phase, and a failure on any becomes a failure on all."""
    report = yield
    meeting, began = MEETINGS.Ibarrier(), time.monotonic()
    while not meeting.Test():
        time.sleep(0.001)
        if report.failed and time.monotonic() - began > PATIENCE_SECONDS:
            item.config.pluginmanager.get_plugin("capturemanager").suspend_global_capture()
            text = f"\n{item.nodeid} failed on process {MEETINGS.rank} while the others wait:"
            print(text, report.longreprtext, sep="\n", file=sys.stderr, flush=True)
            time.sleep(0.5)  # lets the launcher pass the report on
            MPI.COMM_WORLD.Abort(1)
    failures = MEETINGS.allgather(report.longreprtext if report.failed else None)
    for process, text in enumerate(failures):
        if text is not None and not report.failed:
            report.outcome, report.longrepr = "failed", f"on process {process}:\n{text}"
    return report


@pytest.fixture
def folder():
    """An empty folder with the same name on every process."""
    path = Path(MPI.COMM_WORLD.bcast(tempfile.mkdtemp() if MEETINGS.rank == 0 else None))
    yield path
    if MEETINGS.rank == 0:
        shutil.rmtree(path)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which are not part of the project."""
    if "PARCPD_TEST_DATA" not in os.environ:
        pytest.skip("PARCPD_TEST_DATA is not set")
    return Path(os.environ["PARCPD_TEST_DATA"])


@pytest.fixture(scope="session")
def amino(data):
    from scipy.io import loadmat

    return loadmat(data / "amino_claus.mat")["X"].reshape(5, 201, 61, order="F")


@pytest.fixture(params=["blas", "compiled"])
def engine(request, monkeypatch):
    """Runs a test once on BLAS and once on the compiled kernels, whatever the tensor's size."""
    from parcpd.kernels import plan

    if request.param == "compiled":
        monkeypatch.setattr(plan, "COMPILE_FROM_ENTRIES", 0)
        monkeypatch.setattr(plan, "_blas_seconds", lambda *arguments: float("inf"))
    plan.plan_passes.cache_clear()
    yield request.param
    plan.plan_passes.cache_clear()


@pytest.fixture
def eager_compression(monkeypatch):
    monkeypatch.setattr("parcpd.strategies.compression.CHEAPER", 0)
