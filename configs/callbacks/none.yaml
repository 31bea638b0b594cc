# Add your own with +callbacks.NAME._target_=CLASS.
