# Keeps each fit's checkpoint beside its logs: the last, or with a monitor the best.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: null
  mode: min
