_target_: cpal.strategies.variance.Variance
power: 3.0
noise: 0.1
working_set: 5000
