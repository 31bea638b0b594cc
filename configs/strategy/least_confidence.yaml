_target_: cpal.strategies.simple.LeastConfidence
