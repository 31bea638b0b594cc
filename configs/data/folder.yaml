_target_: cpal.data.image_folder
root: null  # one sub-folder for each class, or train/ and test/ with those inside; or an archive of that
size: 32    # a side, or [height, width]
grey: false
