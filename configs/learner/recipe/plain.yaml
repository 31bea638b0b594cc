# Images keep their colour, are scaled by one mean and deviation for each channel, and are not augmented.
_target_: cpal.learners.recipe.Recipe
steps: 400
batch_size: 64
lr: 0.003
muon_lr: 0.0
weight_decay: 0.05
label_smoothing: 0.1
normalise: global
contrast_offset: 4.0
flip: false
invert: false
shift: 0.0
rotate: 0.0
zoom: 0.0
cutmix: 0.0
views: 1
