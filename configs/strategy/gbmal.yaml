_target_: cpal.strategies.relaxations.Gbmal
lam: 1.0
steps: 500
working_set: 8000
