#!/bin/bash
# One fit on GPUs, with a process for each. It requeues itself until it is done.
#
#   sbatch slurm/gpu.sbatch x.npy --rank 50 -o model.npz
#
# ---- Site settings: sbatch's options override these. Modules and MPI are set in site.sh. ----
#SBATCH --job-name=parcpd-gpu
#SBATCH --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=01:00:00
#SBATCH --signal=USR1@120 --requeue --open-mode=append
##SBATCH --partition=
##SBATCH --account=
source "${PARCPD_SLURM:-slurm}/site.sh" || exit

fit_until_done --device gpu --output "model-$job.npz" "$@"
