# The paper's Table 4.
_target_: cpal.learners.lenet.LeNet
kernel: 5
channels: [30, 60]
hidden: 200
dropout: 0.0
