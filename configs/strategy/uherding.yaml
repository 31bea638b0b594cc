_target_: cpal.strategies.covering.UHerding
sigma: auto
working_set: 20000
