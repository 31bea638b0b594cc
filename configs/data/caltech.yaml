_target_: cpal.data.caltech
root: null  # the folder or its archive; with download, where to put it
size: ${oc.select:features.size,32}
grey: true  # as in the paper; a backbone does better with false
download: false
