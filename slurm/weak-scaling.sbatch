#!/bin/bash
# Time per sweep of a random tensor that grows with the processes. The shape is that for one.
#
#   sbatch slurm/weak-scaling.sbatch --shape 400,400,400 --rank 64
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-weak-scaling
#SBATCH --nodes=4 --ntasks-per-node=32 --time=00:30:00 --exclusive
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

scaling --grow "$@"
