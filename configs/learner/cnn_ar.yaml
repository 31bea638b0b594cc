# The paper's Table 3.
defaults:
  - recipe: faces
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: cpal.learners.lenet.LeNet
  kernel: 7
  channels: [15, 45]
  hidden: 500
  dropout: 0.5
device: auto
precision: auto
cuda_graphs: false
