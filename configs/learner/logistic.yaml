_target_: cpal.learners.logistic.Logistic
c: 100.0  # the inverse of the L2 penalty
