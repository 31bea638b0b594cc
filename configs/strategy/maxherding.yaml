_target_: cpal.strategies.covering.MaxHerding
sigma: 1.0
working_set: 20000
