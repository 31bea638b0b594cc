_target_: cpal.strategies.simple.Random
