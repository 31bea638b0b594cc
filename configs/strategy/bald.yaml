_target_: cpal.strategies.dropout.Bald
passes: 20
rate: 0.5
power: null
