#!/bin/bash
# One fit on several nodes. Near the time limit it saves the best model so far, and exits 75.
#
#   sbatch slurm/fit.sbatch x.npy --rank 50 -o model.npz
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-fit
#SBATCH --nodes=4 --ntasks-per-node=32 --time=02:00:00
#SBATCH --signal=USR1@120
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

launch parcpd fit "$@"
