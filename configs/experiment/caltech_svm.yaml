# @package _global_
# 30 classes of Caltech101 with a linear SVM on SIFT pyramids.
defaults:
  - paper
  - override /data: caltech
  - override /features: sift
  - override /learner: svm
  - _self_

split: {initial_per_class: 10, pool: 900}
budgets: [200, 300, 400]
data: {size: 128}
learner:
  estimator: {C: 10.0, dual: true}  # the dual is quicker with more features than items
  parallel: false
