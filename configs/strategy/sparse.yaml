_target_: cpal.strategies.greedy.Sparse
shortlist: 10
