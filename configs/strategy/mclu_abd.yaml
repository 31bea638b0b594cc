_target_: cpal.strategies.McluAbd
shortlist: 10
rho: 0.6
