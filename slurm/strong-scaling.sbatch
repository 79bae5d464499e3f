#!/bin/bash
# Time per sweep of one random tensor on more and more processes.
#
#   sbatch slurm/strong-scaling.sbatch --shape 1000,1000,1000 --rank 64
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-strong-scaling
#SBATCH --nodes=4 --ntasks-per-node=32 --time=00:30:00 --exclusive
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

scaling "$@"
