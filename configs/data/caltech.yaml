_target_: cpal.data.caltech
root: null  # the folder or its archive; with download, where to put it
size: 32
download: false
