_target_: cpal.strategies.McluKbd
shortlist: 10
rho: 0.6
