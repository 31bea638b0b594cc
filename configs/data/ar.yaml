_target_: cpal.data.ar
root: null  # your own copy of the cropped images: a folder or its archive
size: 50
