"""The ResNet-18 for small images that the active-learning literature trains."""

import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR
from torchvision.models.resnet import BasicBlock

from cpal.errors import InputError, require, require_positive
from cpal.learners.image_classifier import ImageClassifier, every_step, planned_steps
from cpal.learners.layouts import lay_out
from cpal.learners.lenet import Network
from cpal.numerics.devices import image_layout


class SmallResNet(ImageClassifier):
    """ResNet-18 with a 3 x 3 stem and no max-pooling, trained by SGD with Nesterov momentum on a cosine schedule.

    A batch is `(images, class indices)`, with floats in [0, 1] or uint8 pixels. The schedule spans the Trainer's
    `max_epochs` or `max_steps`.

    Args:
        shape: (channels, height, width) of an image.
        classes: their number.
        width: the channels of the first stage. The other three have 2, 4 and 8 times as many.
        lr: the learning rate at the start.
        momentum: Nesterov's.
        weight_decay: for all parameters.
        padding: in training, each image gets this many black pixels on each side, and is cropped back at random.
        flip: whether training mirrors half of the images from left to right.

    Attributes:
        batch_size: the one that the default learning rate suits.

    Example:
        >>> module = SmallResNet((1, 28, 28), classes=10, width=4)
        >>> module(torch.zeros(5, 1, 28, 28)).shape
        torch.Size([5, 10])
    """

    batch_size = 128

    def __init__(
        self,
        shape: tuple[int, ...],
        classes: int,
        width: int = 64,
        lr: float = 0.1,
        momentum: float = 0.9,
        weight_decay: float = 5e-4,
        padding: int = 4,
        flip: bool = True,
    ) -> None:
        super().__init__()
        shape = tuple(shape)  # a config's list would keep a checkpoint from loading with `weights_only=True`
        self.save_hyperparameters()
        require(len(shape) == 3, f"A ResNet needs images, but the items have the shape {shape}.")
        require_positive(self.hparams, "width", "lr")
        require(0 <= momentum < 1, f"momentum must be at least 0 and below 1, got {momentum}.")
        require(weight_decay >= 0, f"weight_decay must be 0 or more, got {weight_decay}.")
        require(padding >= 0, f"padding must be 0 or more, got {padding}.")
        self.network = Network(_body(shape[0], width), nn.Linear(8 * width, classes))
        lay_out(self.network, self.device)

    def forward(self, images: Tensor) -> Tensor:
        """(n, classes) logits."""
        pixels = images / 255 if images.dtype == torch.uint8 else images
        # Unlike `contiguous`, `to` also marks a single channel as channels-last.
        return self.network(pixels.to(self.dtype, memory_format=image_layout(images.device)))

    def training_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        if len(images) == 1:  # batch normalisation needs two values, and the last stage may have only one pixel
            images = images.expand(2, -1, -1, -1)
            labels = labels.expand(2)
        images = random_crop_and_mirror(images, self.hparams["padding"], self.hparams["flip"])
        return functional.cross_entropy(self(images).float(), labels)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        steps = planned_steps(self.trainer)
        if steps is None:
            raise InputError("The cosine schedule must know where training ends. Set the Trainer's max_steps.")
        settings = {name: self.hparams[name] for name in ("lr", "momentum", "weight_decay")}
        optimiser = torch.optim.SGD(self.parameters(), nesterov=settings["momentum"] > 0, **settings)
        return every_step(CosineAnnealingLR(optimiser, steps))


def random_crop_and_mirror(images: Tensor, padding: int, flip: bool) -> Tensor:
    """Augment each image on its own, by the global generator of the images' device."""
    corners = torch.randint(2 * padding + 1, (2, len(images)), device=images.device)
    is_mirrored = torch.rand(len(images), device=images.device) < (0.5 if flip else 0)
    return crop_and_mirror(images, padding, corners, is_mirrored)


def crop_and_mirror(images: Tensor, padding: int, corners: Tensor, is_mirrored: Tensor) -> Tensor:
    """Pad images with zeros, crop them to their former size, and mirror some, all in one gather.

    Args:
        images: (n, channels, height, width).
        padding: on each side.
        corners: (2, n) the top and the left of each crop in its padded image.
        is_mirrored: (n,) booleans.
    """
    count, _, height, width = images.shape
    tops, lefts = corners
    rows = tops[:, None] + torch.arange(height, device=images.device)
    columns = lefts[:, None] + torch.arange(width, device=images.device)
    columns = torch.where(is_mirrored[:, None], columns.flip(1), columns)
    items = torch.arange(count, device=images.device)
    padded = functional.pad(images, [padding] * 4).permute(0, 2, 3, 1)
    return padded[items[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _body(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        _stage(width, width, stride=1),
        _stage(width, 2 * width, stride=2),
        _stage(2 * width, 4 * width, stride=2),
        _stage(4 * width, 8 * width, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def _stage(in_channels: int, channels: int, stride: int) -> nn.Sequential:
    shortcut = None
    if stride > 1:
        shortcut = nn.Sequential(nn.Conv2d(in_channels, channels, 1, stride, bias=False), nn.BatchNorm2d(channels))
    return nn.Sequential(BasicBlock(in_channels, channels, stride, shortcut), BasicBlock(channels, channels))
