_target_: cpal.strategies.simple.Mclu
