_target_: cpal.strategies.gradients.Badge
