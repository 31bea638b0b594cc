_target_: cpal.data.backbone.Backbone
name: vit_small_patch14_dinov2.lvd142m  # any timm model
size: 224
device: auto
