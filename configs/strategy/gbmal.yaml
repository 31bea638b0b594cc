_target_: cpal.strategies.Gbmal
lam: 1.0
steps: 500
