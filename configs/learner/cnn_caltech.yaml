# The paper's Table 4.
defaults:
  - network: caltech
  - recipe: objects
  - _self_

_target_: cpal.learners.cnn.Cnn
device: auto
precision: auto
cuda_graphs: false
warm_start: false
