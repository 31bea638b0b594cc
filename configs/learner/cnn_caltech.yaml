# The paper's Table 4.
defaults:
  - recipe: objects
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: cpal.learners.lenet.LeNet
  kernel: 5
  channels: [30, 60]
  hidden: 200
  dropout: 0.0
device: auto
precision: auto
cuda_graphs: false
