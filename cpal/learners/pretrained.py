"""Anyone's network as an architecture to fine-tune."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from cpal.errors import InputError
from cpal.learners.lenet import Network
from cpal.numerics.modes import eval_mode


@dataclass(frozen=True)
class Timm:
    """A pretrained timm model with a fresh head."""

    name: str = "resnet18.a1_in1k"
    whole_picture: bool = True
    """Whether images are enlarged to fill the network's last patches, without which it drops their edges."""

    def __call__(self, shape: tuple[int, ...], classes: int) -> Network:
        from cpal.data.backbone import pretrained_moments  # the image libraries load only where they are needed

        body = deepcopy(_loaded(self.name, shape, self.whole_picture))
        network = Network(body, nn.Linear(getattr(body, "head_hidden_size", body.num_features), classes))
        moments = pretrained_moments(body)
        network.moments = moments if shape[0] == 3 else moments.mean(1, keepdim=True)
        return network


@cache
def _loaded(name: str, shape: tuple[int, ...], whole_picture: bool) -> Any:
    from cpal.data.backbone import pretrained_network

    with torch.random.fork_rng(devices=[]):  # or the first head would differ from later ones of the same seed
        return pretrained_network(name, (shape[1], shape[2]), shape[0], whole_picture)


def as_network(module: Any, shape: tuple[int, ...], classes: int) -> Any:
    """A module with a `body` and a `head`. One without them must end in an `nn.Linear`, which is replaced."""
    if hasattr(module, "body") and hasattr(module, "head"):
        return module
    name, last = _last_layer(module, shape)
    module.set_submodule(name, nn.Identity())
    return Network(module, nn.Linear(last.in_features, classes))


def _last_layer(module: nn.Module, shape: tuple[int, ...]) -> tuple[str, nn.Linear]:
    """Found by running the module, since the order in which layers are defined says nothing."""
    outputs: dict[str, Tensor] = {}
    layers = {name: layer for name, layer in module.named_modules() if name and isinstance(layer, nn.Linear)}
    hooks = [
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output}))
        for name, layer in layers.items()
    ]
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
