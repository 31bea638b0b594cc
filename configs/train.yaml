defaults:
  - _self_
  - data: digits
  - features: none
  - learner: cnn
  - strategy: cpal_lr
  - model: none
  - trainer: none
  - callbacks: none
  - logger: none
  - override hydra/job_logging: cpal

baselines: [random]  # run beside the strategy: any name that strategy= takes, or random_all
protocol: once       # once: choose each budget from the initial model; rounds: retrain after each batch
budgets: auto        # items to acquire; auto: 2, 4 and 8 for each class, within half the pool
trials: 5            # seeds seed, seed + 1, ...
seed: 0
device: auto         # for everything: auto, cpu, cuda, cuda:N or mps

split:
  initial_per_class: 5  # 0 is a cold start
  initial: null      # a total instead
  stratified: true   # spread the initial items evenly over the classes; false: draw them uniformly
  pool: auto         # all: everything that the other parts leave; auto: the same, but at most 5000
  test: auto         # auto: the data's own test split, or a third, and any rest that the pool leaves
  validation: 0      # counted labels, for early stopping and a sweeper's objective
  imbalance: 1       # above 1: thin all but the test items to a long tail, with this ratio of largest to smallest class
  label_noise: 0.0   # the chance that a given label is another class; test labels stay true

conformal:
  size: auto         # calibration items; auto: 199, or a fifth of a small data set; 0: no sets
  holdout: false     # calibrate the sets on a second sample of that size, which steers nothing
  folds: 0           # 2 or more: cross-conformal, so that the calibration labels also train the model
  score: margin      # Eq. 10, or lac, aps, raps or saps
  class_conditional: false  # hold the error rate for each class
  gamma: 0.5         # the weight in Eq. 10
  epsilon: 0.1       # the sets' target error rate: their coverage should be 1 - epsilon
  smoothed: false    # break the p-values' ties at random
  gammas: []         # more values to measure the sets at, without retraining; written to sets.csv
  epsilons: []

grid:                # more CPAL-LR settings, solved as one batch
  eta_scale: []
  lam: []

wandb:
  mode: offline      # offline, online or disabled; WANDB_MODE can only lower it
  project: cpal
  entity: null
  group: null        # by default one for each strategy and setting, of which each seed is a run
  images: false      # put the pictures in the table of picks
  machine_details: false

cache: true          # share decoded images, features and fits with other jobs
cache_gb: 5          # the cache is trimmed to this size after each job
threads: auto        # auto: torch's choice, which follows OMP_NUM_THREADS
prepare: false       # only check the settings, fetch the data and cache its features

hydra:
  output_subdir: null  # run.json holds the settings
  run:  # folders are named after their settings; see cpal/experiment/folder_names.py
    dir: outputs/${cpal_job:}
  sweep:
    dir: multirun/${cpal_sweep:}
    subdir: ${cpal_job:}
  callbacks:
    local_ray:
      _target_: cpal.experiment.local_ray.LocalRay
  help:
    app_name: cpal.train
    header: "Simulate active learning: python -m cpal.train [+experiment=NAME] [group=option] [key=value]\n"
