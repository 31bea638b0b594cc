# @package _global_
# The usual benchmark of deep active learning: ResNet-18 with crop and flip, in rounds of 1,000.
defaults:
  - override /data: cifar10
  - override /learner: lightning
  - override /model: resnet18
  - override /callbacks: early_stopping
  - _self_

baselines: [margin, badge, random]
protocol: rounds
budgets: [1000, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000]
trials: 3
split: {initial: 1000, stratified: false, pool: all, validation: 500}
trainer: {max_epochs: 200, precision: auto}
callbacks:
  early_stopping: {monitor: val_acc, mode: max, patience: 50}  # long, since the cosine's gains come late
