_target_: cpal.data.yaleb
root: null  # the CroppedYale folder or its archive
size: 32
