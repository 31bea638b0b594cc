_target_: cpal.strategies.McluEcbd
shortlist: 4
