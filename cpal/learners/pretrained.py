"""Networks from elsewhere for `Cnn` to fine-tune: a timm model, or a user's own module."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from cpal.errors import InputError
from cpal.learners.lenet import Network
from cpal.numerics.modes import eval_mode


@dataclass(frozen=True)
class Timm:
    """A pretrained timm model with a fresh head. `Cnn` calls it for each fit; the weights are downloaded once.

    Args:
        name: as `timm.create_model` takes it.
        whole_picture: whether images are enlarged to fill the network's last patches, without which it drops their
            edges.

    Example:
        >>> from cpal.learners.cnn import Cnn
        >>> from cpal.learners.recipe import Recipe
        >>> learner = Cnn(Timm("resnet18.a1_in1k"), Recipe(steps=100, batch_size=32))
        >>> learner.network((3, 64, 64), classes=10).head  # doctest: +SKIP
        Linear(in_features=512, out_features=10, bias=True)
    """

    name: str = "resnet18.a1_in1k"
    whole_picture: bool = True

    def __call__(self, shape: tuple[int, ...], classes: int) -> Network:
        """A copy of the pretrained body, with a fresh head.

        Args:
            shape: (channels, height, width) of an image.
            classes: their number.
        """
        from cpal.data.backbone import pretrained_mean_std  # the image libraries load only where they are needed

        body = deepcopy(_pretrained_body(self.name, shape, self.whole_picture))
        embedding_size = getattr(body, "head_hidden_size", body.num_features)
        network = Network(body, nn.Linear(embedding_size, classes))
        moments = pretrained_mean_std(body)
        is_colour = shape[0] == 3
        network.moments = moments if is_colour else moments.mean(1, keepdim=True)
        return network


@cache
def _pretrained_body(name: str, shape: tuple[int, ...], whole_picture: bool) -> Any:
    from cpal.data.backbone import pretrained_network

    channels, height, width = shape
    # Only the first call gets here. Its random draws must not make its head differ from later ones of the same seed.
    with torch.random.fork_rng(devices=[]):
        return pretrained_network(name, (height, width), channels, whole_picture)


def as_network(module: Any, shape: tuple[int, ...], classes: int) -> Any:
    """The module with a `body` and a `head`. One that lacks them must end in an `nn.Linear`, which is replaced."""
    if hasattr(module, "body") and hasattr(module, "head"):
        return module
    name, last = _last_layer(module, shape)
    module.set_submodule(name, nn.Identity())
    return Network(module, nn.Linear(last.in_features, classes))


def _last_layer(module: nn.Module, shape: tuple[int, ...]) -> tuple[str, nn.Linear]:
    """The layer that gives the module's output, and its name. The order of definition cannot tell, so this runs it."""
    outputs: dict[str, Tensor] = {}

    def record_output(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        outputs[name] = output

    layers = {name: layer for name, layer in module.named_modules() if name and isinstance(layer, nn.Linear)}
    hooks = [layer.register_forward_hook(partial(record_output, name)) for name, layer in layers.items()]
    try:
        with eval_mode(module):
            result = module(torch.zeros(2, *shape))
    except RuntimeError as error:
        raise InputError(f"learner.network does not take items of the shape {shape}: {error}") from None
    finally:
        for hook in hooks:
            hook.remove()
    for name, output in outputs.items():
        if output is result:
            return name, layers[name]
    raise InputError(
        "learner.network must return the output of an nn.Linear, with no softmax, or have a body and a head."
    )
