# Sourced by every job script. Edit the settings here, or set them in sbatch's environment.

# ---- Site settings ----
: "${PARCPD_MODULES:=}"        # modules to load, such as "python/3.14 openmpi/5.0"
: "${PARCPD_VENV:=}"           # the virtual environment that holds parcpd, unless it is on PATH
: "${PARCPD_SRUN_MPI:=}"       # unless the site's default fits: pmi2 for MPICH, pmix for Open MPI
: "${PARCPD_MAX_RESTARTS:=20}" # a job that has restarted this often no longer requeues itself
# -----------------------

if [ -n "$PARCPD_MODULES" ]; then module load $PARCPD_MODULES || exit; fi
if [ -n "$PARCPD_VENV" ]; then PATH=$PARCPD_VENV/bin:$PATH; fi
set -euo pipefail

PARCPD_SRUN_MPI=${PARCPD_SRUN_MPI:-${SLURM_MPI_TYPE:-$(scontrol show config | awk '$1 == "MpiDefault" {print $3}')}}
case $PARCPD_SRUN_MPI in "" | none | "(null)") PARCPD_SRUN_MPI=pmi2 ;; esac

export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # srun does not inherit it
export OMP_NUM_THREADS=$SRUN_CPUS_PER_TASK

# An array's last task has the id of the whole array, so a task needs the long form.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# Slurm ends a job with TERM. The shell must outlive the fit, which is saving its work.
trap : TERM

# --wait ends a step that has lost a process. --kill-on-bad-exit would also kill those that are
# about to exit 75, and the step would report that kill.
launch() {
  srun --mpi="$PARCPD_SRUN_MPI" --kill-on-bad-exit=0 --wait=30 "$@"
}

# Fit with a checkpoint, and go back into the queue if a signal stopped the fit.
fit_until_done() {
  local status=0
  launch parcpd fit --checkpoint "parcpd-$job.checkpoint" "$@" || status=$?
  case $status in
    75 | 138 | 143) ;; # the last two are USR1 and TERM before Python could catch them
    *) return $status ;; # among them 74, with no checkpoint to go on from
  esac
  # In any other state, the job was cancelled or Slurm is already requeueing it.
  if [ "$(squeue --noheader --jobs="$job" --format=%T)" = RUNNING ]; then
    if [ "${SLURM_RESTART_COUNT:-0}" -lt "$PARCPD_MAX_RESTARTS" ]; then
      scontrol requeue "$job"
    else
      echo "job $job is unfinished after $PARCPD_MAX_RESTARTS restarts, and is not requeued" >&2
    fi
  fi
  return $status
}

# Time sweeps on 1, 2, 4, ... processes and on all, filling one node before the next.
scaling() {
  local rows=parcpd-$job.jsonl script=${BASH_SOURCE[0]%/*}/scaling.py count nodes
  : >"$rows"
  for count in ${PARCPD_COUNTS:-$(doublings "$SLURM_NTASKS")}; do
    nodes=$(((count * SLURM_JOB_NUM_NODES + SLURM_NTASKS - 1) / SLURM_NTASKS))
    launch --nodes="$nodes" --ntasks="$count" python "$script" measure "$rows" "$@"
  done
  python "$script" table "$rows"
}

doublings() {
  local count
  for ((count = 1; count < $1; count *= 2)); do echo $count; done
  echo "$1"
}
