# @package _global_
# What the paper's image experiments share.
protocol: once
trials: 5
conformal:
  size: 199
  gammas: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
  epsilons: [0.02, 0.05, 0.1]
