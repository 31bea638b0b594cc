# @package _global_
# Four Gaussians in the plane with a linear SVM (Table 1). The paper's other spread is data.sigma=2.
defaults:
  - override /data: gaussians
  - override /learner: svm
  - _self_

trials: 100
split: {initial_per_class: 5, pool: 800, test: 800}
conformal: {size: 199}
budgets: [8, 12, 16]
learner:
  estimator:
    C: 0.01
    class_weight: balanced  # a batch from one boundary would otherwise push it away
    intercept_scaling: 30   # leaves the bias almost unpenalised
  parallel: false  # a fit takes less time than handing it to a thread
