# The arguments of lightning.Trainer. null is Lightning's default, or the one noted here.
accelerator: null  # by default that of the job's device
strategy: null  # ddp starts its processes for each fit
devices: null
precision: null  # also auto: the quickest that the hardware has
fast_dev_run: null
max_epochs: null  # without any limit: 20, or for cpal's CNNs their recipe's steps
min_epochs: null
max_steps: null
min_steps: null
max_time: null
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
limit_predict_batches: null
overfit_batches: null
val_check_interval: null
check_val_every_n_epoch: null
num_sanity_val_steps: null
log_every_n_steps: null  # 10
enable_checkpointing: null  # only if callbacks has a ModelCheckpoint
enable_progress_bar: null  # false
enable_model_summary: null  # false
accumulate_grad_batches: null
gradient_clip_val: null
gradient_clip_algorithm: null
deterministic: null
benchmark: null
inference_mode: null
use_distributed_sampler: null
profiler: null
detect_anomaly: null
barebones: null
plugins: null
sync_batchnorm: null
reload_dataloaders_every_n_epochs: null
enable_autolog_hparams: null
