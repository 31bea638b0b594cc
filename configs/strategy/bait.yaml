_target_: cpal.strategies.gradients.Bait
lam: 0.01
working_set: 20000
