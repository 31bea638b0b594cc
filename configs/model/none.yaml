# For learner=lightning: set model._target_ to your LightningModule, and add its arguments with +model.KEY=VALUE.
_target_: null
