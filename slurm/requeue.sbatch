#!/bin/bash
# A fit that outlasts the time limit and preemption, by requeueing itself until it is done.
#
#   sbatch slurm/requeue.sbatch x.npy --rank 50 -o model.npz
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-requeue
#SBATCH --nodes=4 --ntasks-per-node=32 --time=04:00:00
#SBATCH --signal=USR1@300 --requeue --open-mode=append
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

fit_until_done --output "model-$job.npz" "$@"
