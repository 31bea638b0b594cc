# A small network for any images of 10 x 10 or more.
_target_: cpal.learners.lenet.LeNet
kernel: 3
channels: [16, 32]
hidden: 128
dropout: 0.0
