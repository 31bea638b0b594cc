_target_: cpal.learners.rlsdla.LcRlsdla
atoms_per_class: 5
sparsity: 60
consistency: 0.03     # the square root of alpha
discrimination: 0.03  # the square root of beta
ridge: 0.03
epochs: 3
block: 128
