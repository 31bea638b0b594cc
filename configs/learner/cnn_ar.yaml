# The paper's Table 3.
defaults:
  - network: ar
  - recipe: faces
  - _self_

_target_: cpal.learners.cnn.Cnn
device: auto
precision: auto
cuda_graphs: false
warm_start: false
