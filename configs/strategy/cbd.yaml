_target_: cpal.strategies.Cbd
