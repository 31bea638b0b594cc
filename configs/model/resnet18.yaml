# ResNet-18 for small images. cpal passes shape and classes.
_target_: cpal.learners.resnet.SmallResNet
width: 64
lr: 0.1
momentum: 0.9
weight_decay: 0.0005
padding: 4
flip: true  # turn it off for digits and text
