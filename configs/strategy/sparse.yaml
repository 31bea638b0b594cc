_target_: cpal.strategies.Sparse
shortlist: 10
