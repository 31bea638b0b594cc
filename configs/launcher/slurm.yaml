# @package _global_
# One Slurm array task for each job. Set hydra.launcher.partition and account for your cluster.
defaults:
  - override /hydra/launcher: submitit_slurm

threads: 4
hydra:
  launcher:
    cpus_per_task: ${threads}
    gpus_per_node: 1
    mem_gb: 16
    timeout_min: 240
    array_parallelism: 32
    max_num_timeout: 10  # requeued after a time-out too; a job goes on from its finished fits
    additional_parameters: {requeue: true}
