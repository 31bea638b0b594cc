_target_: cpal.strategies.greedy.McluKbd
shortlist: 10
rho: 0.6
