# @package _global_
# Rounds from no labels at all, with the graph learner and its selector.
defaults:
  - override /learner: graph
  - override /strategy: variance
  - _self_

protocol: rounds
budgets: [10, 20, 30, 40, 60, 80, 120, 160]
split: {initial_per_class: 0}
conformal: {size: 0}
