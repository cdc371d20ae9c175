#!/usr/bin/env bash
# A one-node SLURM on loopback, for trying cluster jobs. Needs root, and Debian's slurm-wlm and munge.
#   scripts/local_slurm.sh start DIR && export SLURM_CONF=DIR/slurm.conf
#   scripts/local_slurm.sh stop DIR
set -euo pipefail
action=${1:?start or stop}
home=$(realpath -m "${2:?a folder for its files}")
export SLURM_CONF=$home/slurm.conf

if [ "$action" = stop ]; then
  scancel --user=root || true
  # Job steps report their end to the daemons, and outlive them if those go first.
  for _ in $(seq 60); do
    [ -n "$(squeue --noheader 2>/dev/null)" ] || break
    sleep 1
  done
  for daemon in slurmd slurmctld munged; do
    [ ! -f "$home/$daemon.pid" ] || kill "$(cat "$home/$daemon.pid")" || true
  done
  exit
fi

mkdir -p "$home/state" "$home/spool"
[ -f "$home/munge.key" ] || mungekey --create --keyfile="$home/munge.key"
munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" --pid-file="$home/munged.pid" \
  --log-file="$home/munged.log" --seed-file="$home/munged.seed" 2>/dev/null

cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=64000
PartitionName=local Nodes=localhost Default=YES State=UP
CONF

# The daemons bind to the address of the host's name, so they get a name space in which that is localhost.
unshare --uts sh -c 'hostname localhost && slurmctld && slurmd -N localhost'
for _ in $(seq 30); do
  if [ "$(sinfo --noheader --format=%t)" = idle ]; then
    echo "export SLURM_CONF=$SLURM_CONF"
    exit
  fi
  sleep 1
done
echo "SLURM did not start; see the logs in $home" >&2
exit 1
