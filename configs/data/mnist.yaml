_target_: cpal.data.torchvision_data
name: MNIST
root: null  # torchvision's folder; by default in your cache
download: false
