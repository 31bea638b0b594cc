# @package _global_
# Extended YaleB with a linear SVM on randomfaces.
defaults:
  - paper
  - override /data: yaleb
  - override /features: randomfaces
  - override /learner: svm
  - _self_

split: {initial_per_class: 8, pool: 912}
budgets: [300, 400, 500]
data: {size: [192, 168]}
