# Add your own with +logger.NAME._target_=CLASS.
