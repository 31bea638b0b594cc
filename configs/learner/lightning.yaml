# Trains the LightningModule of the group model, by the groups trainer, callbacks and logger.
_target_: cpal.LightningLearner
train_transform: null  # a config with a _target_; it takes one item's input
eval_transform: null   # by default train_transform without its random steps
batch_size: null       # by default the data module's, or the module's batch_size, or 64
num_workers: null      # by default the data module's, or none
warm_start: false      # start each round from the last one's weights
device: auto
