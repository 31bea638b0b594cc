"""What a user brought to the stored files: a backbone, a network and a LightningModule."""

import lightning
import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.vision_transformer import VisionTransformer
from torch import nn

BACKBONE = "released_vit"
WEIGHTS = "backbone.safetensors"
"""In the working folder, which is a copy of a release's files."""


class TinyVit(VisionTransformer):
    def __init__(self, **options):
        super().__init__(**{"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2} | options)

    def forward(self, pixels):
        # Always float32, so that hardware with and without bfloat16 gives the stored answers.
        with torch.autocast(pixels.device.type, enabled=False):
            return super().forward(pixels.float())


# A timm name, because a project would store the absolute path of a local-dir.
default_cfgs = generate_default_cfgs(
    {BACKBONE: {"file": WEIGHTS, "input_size": (3, 32, 32), "first_conv": "patch_embed.proj", "num_classes": 0}}
)


@register_model
def released_vit(pretrained=False, **options):
    return build_model_with_cfg(TinyVit, BACKBONE, pretrained, **options)


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 8), nn.ReLU(), nn.Linear(8, 2))


class Classifier(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.linear = nn.Linear(16, 3)

    def forward(self, features):
        return self.linear(features)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)
