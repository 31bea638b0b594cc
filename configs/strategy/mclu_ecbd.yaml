_target_: cpal.strategies.clustering.McluEcbd
shortlist: 4
