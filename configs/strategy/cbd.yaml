_target_: cpal.strategies.clustering.Cbd
working_set: 100000
