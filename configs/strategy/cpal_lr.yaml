_target_: cpal.strategies.cpal_lr.CpalLr
eta: auto       # the kernel's width: a number, or auto
eta_scale: 1.0  # multiplies eta
lam: 0.3        # lambda, the penalty on isolated items
k: 10           # neighbours that measure isolation
solver: newton  # or qpth
exact_up_to: 10000
working_set: 20000
