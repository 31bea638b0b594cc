_target_: cpal.data.image_folder
root: null  # one sub-folder for each class, or train/ and test/ with those inside; or an archive of that
size: ${oc.select:features.size,32}  # a side, or [height, width]; by default 32, or the backbone's
grey: false
