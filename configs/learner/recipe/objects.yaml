# For few, small, grey pictures of objects, whose outline tells more than their shade.
defaults: [plain, _self_]

steps: 1500
muon_lr: 0.03
weight_decay: 0.1
normalise: local_contrast
contrast_offset: 64.0
flip: true
invert: true
shift: 0.0625
rotate: 10.0
zoom: 0.15
cutmix: 0.7
views: 12
