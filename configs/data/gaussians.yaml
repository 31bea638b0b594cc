_target_: cpal.data.gaussians
sigma: 1.5
per_class: 5000
seed: 0
