_target_: cpal.data.backbone.Backbone
name: resnet18.a1_in1k  # any timm model
size: 224
device: auto
