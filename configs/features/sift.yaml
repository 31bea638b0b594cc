_target_: cpal.data.features.SiftPyramid
words: 1024
stride: 4
dimensions: 3000
samples: 100000
seed: 0
