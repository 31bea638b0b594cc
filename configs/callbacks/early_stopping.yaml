# Stops when the validation items no longer improve, and takes the best weights. It needs split.validation.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  mode: min
  patience: 10
best_weights:
  _target_: cpal.learners.weight_callbacks.BestWeights
  monitor: ${..early_stopping.monitor}
  mode: ${..early_stopping.mode}
  save_weights_only: true
