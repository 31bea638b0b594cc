# A small network for any images of 10 x 10 or more.
defaults:
  - recipe: plain
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: cpal.learners.lenet.LeNet
  kernel: 3
  channels: [16, 32]
  hidden: 128
  dropout: 0.0
device: auto
precision: auto
cuda_graphs: false
