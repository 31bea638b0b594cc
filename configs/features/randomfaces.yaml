_target_: cpal.data.features.RandomFaces
dimensions: 504
seed: 0
