#!/usr/bin/env bash
# One model on 2 nodes of 4 GPUs:  sbatch ddp.sbatch data=bone_marrow data.root=/data/marrow output=runs/marrow
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

export HF_HUB_OFFLINE=1 # `cytolab fetch` has brought the weights

# Two minutes before the time is up, go back into the queue. The same output continues the run.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

srun cytolab train trainer=ddp trainer.num_nodes="$SLURM_JOB_NUM_NODES" trainer.devices="$SLURM_NTASKS_PER_NODE" "$@" &
wait $!
