"""The small convolutional networks of the CPAL-LR paper."""

from dataclasses import dataclass

from torch import Tensor, nn

from cpal.errors import require


class Network(nn.Module):
    """A classifier in two parts, so that strategies can read its embeddings.

    Args:
        body: from (n, channels, height, width) images to (n, d) embeddings.
        head: from those embeddings to (n, classes) logits.

    Example:
        >>> import torch
        >>> network = Network(body=nn.Flatten(), head=nn.Linear(16, 3))
        >>> network(torch.zeros(5, 1, 4, 4)).shape
        torch.Size([5, 3])
    """

    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images))


@dataclass(frozen=True)
class LeNet:
    """Blocks of unpadded convolution, ReLU and 2 x 2 average pooling, then one hidden layer.

    These are the networks of Tables 2 to 4 in the CPAL-LR paper (Matiz and Barner, 2020). An instance holds only
    settings, and `Cnn` calls it for a fresh network.

    Args:
        kernel: the side of the convolutions' kernels.
        channels: the output channels of each block.
        hidden: the width of the hidden layer, whose outputs are the embeddings.
        dropout: the dropout probability before the last layer.

    Example:
        >>> import torch
        >>> network = LeNet(hidden=64)((1, 28, 28), classes=10)
        >>> network.body(torch.zeros(5, 1, 28, 28)).shape
        torch.Size([5, 64])
    """

    kernel: int = 3
    channels: tuple[int, ...] = (16, 32)
    hidden: int = 128
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require(min(self.kernel, self.hidden, *self.channels) >= 1, "kernel, channels and hidden must be 1 or more.")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and below 1, got {self.dropout}.")

    def __call__(self, shape: tuple[int, ...], classes: int) -> Network:
        """A network with fresh weights.

        Args:
            shape: (channels, height, width) of an image.
            classes: their number.
        """
        channels, height, width = shape
        layers: list[nn.Module] = []
        for out_channels in self.channels:
            layers += [nn.Conv2d(channels, out_channels, self.kernel), nn.ReLU(inplace=True), nn.AvgPool2d(2)]
            channels = out_channels
            height = (height - self.kernel + 1) // 2
            width = (width - self.kernel + 1) // 2
        require(
            min(height, width) >= 1,
            f"Images of {shape[1]} x {shape[2]} are too small for this network. "
            "Raise data.size, or lower learner.network.kernel.",
        )
        layers += [nn.Flatten(), nn.Linear(channels * height * width, self.hidden), nn.ReLU(inplace=True)]
        head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(self.hidden, classes))
        return Network(nn.Sequential(*layers), head)
