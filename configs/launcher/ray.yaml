# @package _global_
# Jobs as Ray tasks, on a Ray of their own unless hydra.launcher.ray.init.address names a cluster.
defaults:
  - override /hydra/launcher: ray

threads: 1
hydra:
  launcher:
    ray:
      init:
        include_dashboard: false
      remote:
        num_cpus: ${threads}
        num_gpus: ${cpal_gpus:1,${device}}  # one if this machine has any; 0.5 lets two jobs share it
