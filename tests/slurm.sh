#!/usr/bin/env bash
# A one-node Slurm on loopback, kept in the folder $1, until this script is stopped.
# Needs root and Debian's slurmctld, slurmd, slurm-client and munge.
set -eu
home=$(realpath "$1")
export SLURM_CONF="$home/slurm.conf"
port=$((20000 + RANDOM % 10000))
mkdir -p "$home/state" "$home/spool"

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=10
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
CONF

stop() {
  scancel --user=root || true
  kill $(jobs -p) 2>/dev/null || true
  wait
}
trap stop EXIT
trap exit TERM INT

(umask 077 && head -c 128 /dev/urandom > "$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2> "$home/munge.log" &
until [ -S "$home/munge.socket" ]; do sleep 0.1; done
slurmctld -D 2> /dev/null &
slurmd -D -N localhost 2> /dev/null &
until [ "$(sinfo --noheader --format=%t 2> /dev/null)" = idle ]; do sleep 0.3; done
touch "$home/ready"
wait
