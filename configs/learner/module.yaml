# Trains a copy of your own nn.Module; add its arguments with +learner.network.KEY=VALUE.
defaults:
  - recipe: plain
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: ???
device: auto
precision: auto
cuda_graphs: false
warm_start: false
