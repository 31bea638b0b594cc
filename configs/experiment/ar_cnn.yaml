# @package _global_
# AR with the network of Table 3.
defaults:
  - paper
  - override /data: ar
  - override /features: none
  - override /learner: cnn_ar
  - _self_

split: {initial_per_class: 5, pool: 1200}
budgets: [300, 400, 500]
data: {size: 50}
