"""The paper's networks."""

from dataclasses import dataclass

from torch import Tensor, nn

from cpal.errors import require


class Network(nn.Module):
    """A body that gives embeddings, and a head that gives logits."""

    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body, self.head = body, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images))


@dataclass(frozen=True)
class LeNet:
    """Blocks of unpadded convolution, ReLU and 2 x 2 average pooling, then one hidden layer (Tables 2 to 4)."""

    kernel: int = 3
    channels: tuple[int, ...] = (16, 32)
    hidden: int = 128
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require(min(self.kernel, self.hidden, *self.channels) >= 1, "kernel, channels and hidden must be 1 or more.")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and below 1, got {self.dropout}.")

    def __call__(self, shape: tuple[int, ...], classes: int) -> Network:
        """A fresh network for images of (channels, height, width)."""
        depth, height, width = shape
        layers: list[nn.Module] = []
        for channels in self.channels:
            layers += [nn.Conv2d(depth, channels, self.kernel), nn.ReLU(inplace=True), nn.AvgPool2d(2)]
            depth, height, width = channels, (height - self.kernel + 1) // 2, (width - self.kernel + 1) // 2
        require(
            min(height, width) >= 1,
            f"Images of {shape[1]} x {shape[2]} are too small for this network. "
            "Raise data.size, or lower learner.network.kernel.",
        )
        layers += [nn.Flatten(), nn.Linear(depth * height * width, self.hidden), nn.ReLU(inplace=True)]
        head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(self.hidden, classes))
        return Network(nn.Sequential(*layers), head)
