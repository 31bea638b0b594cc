_target_: cpal.strategies.greedy.McluAbd
shortlist: 10
rho: 0.6
