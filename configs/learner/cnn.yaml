# A small network for any images of 10 x 10 or more.
defaults:
  - network: small
  - recipe: plain
  - _self_

_target_: cpal.learners.cnn.Cnn
device: auto
precision: auto
cuda_graphs: false
warm_start: false
