_target_: cpal.strategies.dropout.DropQuery
passes: 3
rate: 0.75
working_set: 100000
