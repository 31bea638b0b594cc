# For pretrained weights, which a large step would erase.
defaults: [plain, _self_]

steps: 100
batch_size: 32
lr: 0.0005
