_target_: cpal.strategies.covering.ProbCover
delta: auto
working_set: 20000
