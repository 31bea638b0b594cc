_target_: cpal.data.digits
size: 14
