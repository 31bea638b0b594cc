# @package _global_
# 30 classes of Caltech101 with the network of Table 4.
defaults:
  - paper
  - override /data: caltech
  - override /features: none
  - override /learner: cnn_caltech
  - _self_

split: {initial_per_class: 10, pool: 900}
budgets: [200, 300, 400]
data: {size: 32}
