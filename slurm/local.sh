#!/usr/bin/env bash
# A private Slurm with two nodes, both this machine, for trying the job scripts. It listens on
# loopback only. Needs root, and Debian's slurm-wlm and munge.
#
#   slurm/local.sh run COMMAND...        start it, run the command against it, and stop it
#   eval "$(slurm/local.sh start)"       start it, and point this shell at it
#   slurm/local.sh stop                  stop the one that this shell points at
set -euo pipefail
PATH=$PATH:/usr/sbin
port=${PARCPD_SLURM_PORT:-16817} # and the two after it
nodes=(n1 n2)

configure() {
  echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
  cat >"$SLURM_CONF" <<END
ClusterName=parcpd
# MPICH names its shared memory after the job, and a killed job of an earlier Slurm leaves its own.
FirstJobId=$((RANDOM * 1000 + 1))
SlurmUser=root
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/slurmctld.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MailProg=/bin/true
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 Port=$((port + 1))
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 Port=$((port + 2))
PartitionName=normal Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
END
}

# The daemons bind to the address of the host's name, so they get a name of their own.
as_localhost() {
  unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"
}

# Repeat a command until it succeeds, for at most $1 seconds.
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

all_idle() { [ "$(sinfo --noheader --partition=normal --format='%D %t')" = "${#nodes[@]} idle" ]; }
no_jobs() { [ -z "$(squeue --noheader)" ]; }
# Its command line must name a daemon: the id may have been reused since the file was written.
ended() { ! grep -qsE 'slurm|munged' "/proc/$1/cmdline"; }

start() {
  state=$(mktemp -d -t parcpd-slurm.XXXXXX)
  export PARCPD_LOCAL_SLURM=$state SLURM_CONF=$state/slurm.conf
  trap stop EXIT
  trap 'exit 1' INT TERM
  chmod 755 "$state" # munged insists that its socket can be reached
  configure
  mungekey --create --keyfile="$state/munge.key"
  munged --socket="$state/munge.socket" --key-file="$state/munge.key" \
    --pid-file="$state/munged.pid" --log-file="$state/munged.log" --seed-file="$state/munged.seed"
  as_localhost slurmctld -c
  for node in "${nodes[@]}"; do as_localhost slurmd -N "$node"; done
  within 30 all_idle || { tail "$state"/*.log && false; }
} </dev/null >&2

stop() {
  local state=${PARCPD_LOCAL_SLURM:?no local Slurm was started from this shell} name pid
  export SLURM_CONF=$state/slurm.conf
  [ -f "$SLURM_CONF" ] || return 0
  if [ -f "$state/slurmctld.pid" ] && scancel --user=root; then within 40 no_jobs || true; fi
  for name in "${nodes[@]}" slurmctld munged; do
    pid=$(cat "$state/$name.pid" 2>/dev/null) || continue
    ended "$pid" || kill "$pid"
    within 10 ended "$pid" || kill -9 "$pid"
  done
  rm -r "$state"
}

case ${1:-} in
  run) start; "${@:2}" ;;
  start) start; trap - EXIT; echo "export PARCPD_LOCAL_SLURM=$state SLURM_CONF=$SLURM_CONF" ;;
  stop) stop ;;
  *) echo "usage: $0 run COMMAND... | start | stop" >&2; exit 2 ;;
esac
