_target_: cpal.strategies.covering.CoreSet
