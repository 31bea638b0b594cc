# For pretrained weights. The rate suits the default ResNet-18; lower it for a vision transformer.
defaults: [plain, _self_]

steps: 100
batch_size: 32
