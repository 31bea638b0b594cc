# @package _global_
# Extended YaleB with the network of Table 2.
defaults:
  - paper
  - override /data: yaleb
  - override /features: none
  - override /learner: cnn_yaleb
  - _self_

split: {initial_per_class: 8, pool: 912}
budgets: [300, 400, 500]
data: {size: 32}
