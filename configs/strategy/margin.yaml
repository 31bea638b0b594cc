_target_: cpal.strategies.simple.Margin
