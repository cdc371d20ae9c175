# @package _global_
# Each job of a sweep becomes one task of a SLURM array. Other sbatch options are under hydra.launcher.
defaults:
  - override /hydra/launcher: submitit_slurm

cluster:
  partition: null
  account: null
  gpus: 1
  cpus: 8
  memory_gb: 32
  minutes: 240  # shortly before these are up, a job saves and requeues itself
  requeues: 20
  parallel: 64  # the most jobs at a time

hydra:
  launcher:
    partition: ${cluster.partition}
    account: ${cluster.account}
    gpus_per_node: ${cluster.gpus}
    cpus_per_task: ${cluster.cpus}
    mem_gb: ${cluster.memory_gb}
    timeout_min: ${cluster.minutes}
    max_num_timeout: ${cluster.requeues}
    array_parallelism: ${cluster.parallel}
    additional_parameters:
      requeue: true
