# The paper's Table 2.
defaults:
  - network: yaleb
  - recipe: faces
  - _self_

_target_: cpal.learners.cnn.Cnn
device: auto
precision: auto
cuda_graphs: false
warm_start: false
