_target_: cpal.strategies.Mclu
