# Every job logs to W&B as the wandb.* keys say. With this, a module also finds its run in self.logger.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
