#!/usr/bin/env bash
# Runs a command beside a real Slurm of one node. Needs root, and Debian's slurm-wlm, munge and iproute2.
# It all lives in private namespaces: it listens on a loopback of its own, and ends with the command.
set -euo pipefail
if [ -z "${SLURM_TEST_FOLDER:-}" ]; then
  SLURM_TEST_FOLDER="$(mktemp -d)"
  export SLURM_TEST_FOLDER
  trap 'rm -rf "$SLURM_TEST_FOLDER"' EXIT
  unshare --net --uts --pid --mount-proc --fork --kill-child bash "$0" "$@"
  exit
fi

here="$SLURM_TEST_FOLDER"
chmod 755 "$here"
mkdir "$here/state" "$here/spool"
hostname localhost
ip link set lo up
# Slurm resolves names only for the kinds of address that some interface has, and 127.0.0.1 does not count.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF="$here/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$here/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
StateSaveLocation=$here/state
SlurmdSpoolDir=$here/spool
SlurmctldPidFile=$here/slurmctld.pid
SlurmdPidFile=$here/slurmd.pid
SlurmctldLogFile=$here/slurmctld.log
SlurmdLogFile=$here/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=short Nodes=localhost Default=YES State=UP
PartitionName=secret Nodes=localhost Hidden=YES State=UP
CONF

mungekey --create --keyfile="$here/munge.key"
munged --force --socket="$here/munge.socket" --key-file="$here/munge.key" --pid-file="$here/munge.pid" \
  --log-file="$here/munge.log" --seed-file="$here/munge.seed"
slurmctld
slurmd
for _ in $(seq 100); do
  if [ "$(sinfo --noheader --format=%T)" = idle ]; then
    "$@"
    exit
  fi
  sleep 0.3
done
cat "$here"/*.log >&2
exit 1
