# For aligned faces under changing light.
defaults: [plain, _self_]

steps: 200
muon_lr: 0.02
normalise: local_contrast
flip: true
