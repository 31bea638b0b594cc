# @package _global_
# 30 classes of Caltech101 with LC-RLSDLA on SIFT pyramids.
defaults:
  - paper
  - override /data: caltech
  - override /features: sift
  - override /learner: rlsdla
  - _self_

split: {initial_per_class: 10, pool: 900}
budgets: [200, 300, 400]
data: {size: 128}
learner: {atoms_per_class: 10, sparsity: 100, consistency: 0.01, discrimination: 0.1, ridge: 0.3}
