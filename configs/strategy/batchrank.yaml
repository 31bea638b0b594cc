_target_: cpal.strategies.BatchRank
lam: null
