"""Lets the suite run under mpiexec, where a failure on one process must not hang the others."""

import math
import os
import shutil
import sys
import tempfile
import time
from itertools import groupby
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


def pytest_addoption(parser):
    text = "dealt: the runs on 2, 3 and 4 processes share out the tests, and sample their cases"
    parser.addoption("--cases", choices=["all", "dealt"], default="all", help=text)


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if os.environ.get("OPENBLAS_CORETYPE") == "Haswell":  # then our kernels are for AVX2 too
        from parcpd.kernels.jit import cpu

        cpu.host = lambda: cpu.Cpu("haswell", "+avx2,+fma")
    if MEETINGS.rank > 0:
        config.get_terminal_writer()._file = open(os.devnull, "w")  # noqa: SIM115


def pytest_itemcollected(item):
    if "data" in item.fixturenames and not item.get_closest_marker("hypothesis"):
        item.add_marker("slow")


def dealt(items):
    """Every third, but of a test with many cases only two, spread over them."""
    by_test = groupby(items[MEETINGS.size % 3 :: 3], lambda item: item.function)
    hands = (list(cases) for _, cases in by_test)
    return [case for hand in hands for case in hand[:: math.ceil(len(hand) / 2)]]


def pytest_collection_modifyitems(config, items):
    """Serial tests are left out under mpiexec. Hypothesis tests are serial: they shrink alone."""
    if MEETINGS.size > 1:
        alone = {"serial", "hypothesis"}
        kept = [item for item in items if not alone & {mark.name for mark in item.iter_markers()}]
        if config.getoption("cases") == "dealt":
            kept = dealt(kept)
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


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
    from parcpd.kernels.dense import passes

    if request.param == "compiled":
        monkeypatch.setattr(passes, "COMPILE_FROM_ENTRIES", 0)
        monkeypatch.setattr(type(passes.COSTS), "on_blas", lambda *arguments: float("inf"))
    passes.plan_passes.cache_clear()
    yield request.param
    passes.plan_passes.cache_clear()


@pytest.fixture
def policy(monkeypatch):
    """Sets thresholds of the search for one test."""
    from parcpd.search.policy import POLICY

    def change(**thresholds):
        for name, value in thresholds.items():
            assert hasattr(POLICY, name)
            monkeypatch.setitem(vars(POLICY), name, value)

    return change


@pytest.fixture
def eager_compression(policy):
    policy(cheaper=0)
