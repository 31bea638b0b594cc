_target_: cpal.strategies.relaxations.BatchRank
lam: null
working_set: 8000
