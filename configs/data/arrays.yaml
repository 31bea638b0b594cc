_target_: cpal.data.arrays
root: null    # a .npz file with features and labels, or a .npy file of features
labels: null  # a .npy file, if root has no labels
