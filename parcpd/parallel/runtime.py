"""Starting MPI, and ending the whole job when one process dies."""

from __future__ import annotations

import os
import sys
import warnings
from functools import cache
from types import TracebackType
from typing import Any

from parcpd.base.errors import InputError
from parcpd.parallel.launcher import (
    is_alone,
    launched_processes,
    launcher_offers_only_pmix,
    slurm_pmi_joins_nodes,
)


@cache
def mpi() -> Any:
    """The mpi4py.MPI module. Importing it starts MPI, so that waits until a call needs it."""
    import mpi4py

    # Open MPI drops a network that lacks thread support if it is asked for more than this.
    mpi4py.rc(thread_level="serialized")
    if build_matters := launcher_offers_only_pmix() or slurm_pmi_joins_nodes():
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
    if build_matters and not MPI.Is_initialized():
        _suit_mpich_to_launcher(MPI)
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
    if MPI.COMM_WORLD.size > 1:
        _abort_on_uncaught_exception()
    return MPI


def needs_mpi() -> bool:
    """A process that is alone starts none, unless the program has."""
    return "mpi4py.MPI" in sys.modules or not is_alone()


def world_communicator() -> Any:
    world, launched = mpi().COMM_WORLD, launched_processes()
    if world.size == 1 and launched > 1:
        symptom = f"the launcher started {launched} processes, but each finds itself alone"
        raise _mismatch(mpi(), symptom)
    return world


def is_aborting() -> bool:
    """Whether this process is ending the whole job, after an exception that nothing caught."""
    return hasattr(sys, "last_value")


def _suit_mpich_to_launcher(MPI: Any) -> None:
    build = MPI.Get_library_version().lower()
    if launcher_offers_only_pmix() and "mpich configure:" in build and "pmix" not in build:
        raise _mismatch(MPI, "the launcher speaks only PMIx")  # it would abort as it starts
    # Slurm cuts a PMI line at 1024 bytes, and the job then hangs. Over UCX, MPICH sends its address
    # and whatever follows it on the heap, which can be longer. An OFI address is short.
    if slurm_pmi_joins_nodes() and "ch4:ucx ofi" in build:
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")


def _mismatch(MPI: Any, symptom: str) -> InputError:
    library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
    return InputError(
        f"{symptom}: it does not match the MPI library ({library}). Use that library's own "
        "mpiexec, or give srun --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI. To run on one "
        "process, as from a shell that srun started, set PARCPD_ALONE=1"
    )


def _abort_on_uncaught_exception() -> None:
    """Otherwise the process would wait in MPI_Finalize while the others wait for it."""
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        set_abort_status(error)
        report(kind, error, trace)

    sys.excepthook = hook
