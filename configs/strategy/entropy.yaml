_target_: cpal.strategies.simple.Entropy
