# The paper's Table 2.
defaults:
  - recipe: faces
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: cpal.learners.lenet.LeNet
  kernel: 5
  channels: [25, 65]
  hidden: 400
  dropout: 0.5
device: auto
precision: auto
cuda_graphs: false
