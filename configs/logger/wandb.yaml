# A W&B run for each fit, which follows the wandb.* settings.
wandb:
  _target_: cpal.experiment.wandb_logger.FitLogger
