# The paper's Table 3.
_target_: cpal.learners.lenet.LeNet
kernel: 7
channels: [15, 45]
hidden: 500
dropout: 0.5
