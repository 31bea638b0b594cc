# The paper's Table 2.
_target_: cpal.learners.lenet.LeNet
kernel: 5
channels: [25, 65]
hidden: 400
dropout: 0.5
