# Fine-tunes a pretrained timm model on the images as they are; raise data.size to suit it.
defaults:
  - recipe: fine_tune
  - _self_

_target_: cpal.learners.cnn.Cnn
network:
  _target_: cpal.learners.pretrained.Timm
  name: resnet18.a1_in1k
device: auto
precision: auto
cuda_graphs: false
warm_start: false
