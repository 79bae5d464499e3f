"""What mpiexec or srun says about this job, known before MPI starts."""

from __future__ import annotations

import os

from parcpd.base.arithmetic import ceil_div


def launched_processes() -> int:
    """The number of processes in the job, or 1 without a launcher."""
    return _first_set("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", default=1)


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
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), default)
