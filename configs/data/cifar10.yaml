_target_: cpal.data.torchvision_data
name: CIFAR10
root: null  # torchvision's folder; by default in your cache
download: false
