"""Starting MPI, and ending the whole job when one process dies."""

from __future__ import annotations

import sys
import warnings
from functools import cache
from types import TracebackType
from typing import Any

from parcpd.errors import InputError
from parcpd.parallel.launcher import launched_processes, launcher_offers_only_pmix


@cache
def mpi() -> Any:
    """The mpi4py.MPI module. Importing it starts MPI, so that waits until a call needs it."""
    import mpi4py

    if only_pmix := launcher_offers_only_pmix():
        mpi4py.rc(initialize=False, finalize=True)
    try:
        with warnings.catch_warnings():  # every process would say it; `_mismatch` is said once
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library could be loaded. On a laptop, install one with `pip install mpich`; on "
            "a cluster, load the site's MPI module, or set MPI4PY_LIBMPI to its libmpi "
            f"({str(error).splitlines()[0]})"
        ) from error
    if only_pmix and not MPI.Is_initialized():
        build = MPI.Get_library_version().lower()
        if "mpich configure:" in build and "pmix" not in build:  # it would abort as it starts
            raise _mismatch(MPI, "the launcher speaks only PMIx")
        MPI.Init_thread()
    if MPI.COMM_WORLD.size > 1:
        _abort_on_uncaught_exception()
    return MPI


def world_communicator() -> Any:
    world, launched = mpi().COMM_WORLD, launched_processes()
    if world.size == 1 and launched > 1:
        symptom = f"the launcher started {launched} processes, but each finds itself alone"
        raise _mismatch(mpi(), symptom)
    return world


def _mismatch(MPI: Any, symptom: str) -> InputError:
    library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
    return InputError(
        f"{symptom}: it does not match the MPI library ({library}). Use that library's own "
        "mpiexec, or give srun --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI"
    )


def _abort_on_uncaught_exception() -> None:
    """Otherwise the process would wait in MPI_Finalize while the others wait for it."""
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        set_abort_status(error)
        report(kind, error, trace)

    sys.excepthook = hook
