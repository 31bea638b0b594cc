# @package _global_
# A rehearsal of the Slurm launcher on this machine. It starts every job at once.
defaults:
  - override /hydra/launcher: submitit_local

threads: 1
hydra:
  launcher:
    timeout_min: 1440
    gpus_per_node: ${cpal_gpus:null,${device}}  # every job sees them all, and takes one by its number
