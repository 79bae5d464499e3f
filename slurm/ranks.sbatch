#!/bin/bash
# One fit for each rank in --array, saved as model-rank1.npz and so on. Each requeues until done.
#
#   sbatch --array=5-40:5 slurm/ranks.sbatch x.npy
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-ranks
#SBATCH --array=1-8 --nodes=1 --ntasks-per-node=32 --time=01:00:00
#SBATCH --signal=USR1@120 --requeue --open-mode=append
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

rank=$SLURM_ARRAY_TASK_ID
fit_until_done "$@" --rank "$rank" --output "${PARCPD_PREFIX:-model}-rank$rank.npz"
