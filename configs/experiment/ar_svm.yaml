# @package _global_
# AR with a linear SVM on randomfaces.
defaults:
  - paper
  - override /data: ar
  - override /features: randomfaces
  - override /learner: svm
  - _self_

split: {initial_per_class: 5, pool: 1200}
budgets: [300, 400, 500]
data: {size: [165, 120]}
features: {dimensions: 540}
