_target_: cpal.strategies.Random
