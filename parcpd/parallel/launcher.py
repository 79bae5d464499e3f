"""What mpiexec or srun says about this job, known before MPI starts."""

from __future__ import annotations

import os

from parcpd.base.arithmetic import ceil_div

# Every launcher hands its processes some variable that begins so.
LAUNCHERS = tuple(
    "PMI_ PMIX_ OMPI_COMM_ PALS_ ALPS_APP_ MPI_LOCAL MPIRUN_ MV2_COMM_ MPT_ JSM_ FLUX_TASK_ "
    "SLURM_STEP_NUM_".split()
)
SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"


def is_alone() -> bool:
    """Whether this process surely has no others to work with."""
    if _ignores_launcher():
        return True
    if any(map(os.environ.get, SIZES)):
        return launched_processes() == 1 and not launcher_offers_only_pmix()
    return not any(name.startswith(LAUNCHERS) for name in os.environ)


def _ignores_launcher() -> bool:
    """A shell that srun started hands its variables on to the commands that are typed into it."""
    is_typed = "SLURM_PTY_PORT" in os.environ and os.isatty(0)
    return is_typed or os.environ.get("PARCPD_ALONE") == "1"


def launched_processes() -> int:
    """The number of processes in the job, or 1 without a launcher."""
    return _first_set(*SIZES, default=1)


def launched_index() -> int:
    """This process's MPI rank."""
    return _first_set("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID", default=0)


def launched_on_node() -> int:
    """The job's processes on this node. If the launcher does not say, assume an even spread."""
    tasks, nodes = launched_processes(), _first_set("SLURM_STEP_NUM_NODES", default=1)
    names = "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE"
    return _first_set(*names, default=ceil_div(tasks, nodes))


def launched_index_on_node() -> int:
    names = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"
    return _first_set(*names, default=launched_index())


def launcher_offers_only_pmix() -> bool:
    return "PMIX_NAMESPACE" in os.environ and "PMI_RANK" not in os.environ


def slurm_pmi_joins_nodes() -> bool:
    """True under `srun --mpi=pmi2` on several nodes."""
    return "PMI_JOBID" in os.environ and _first_set("SLURM_STEP_NUM_NODES", default=1) > 1


def _first_set(*names: str, default: int) -> int:
    names = () if _ignores_launcher() else names
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), default)
