# @package _global_
# Jobs in parallel on this machine. joblib divides the cores among them.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: 2
