"""Features from a frozen pretrained network."""

import logging
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.input_size import adapt_to_size
from cpal.errors import InputError, require
from cpal.numerics.devices import across_cores, has_bfloat16, resolve_device
from cpal.progress import progress
from cpal.store import Record, digest, user_cache

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
IMAGES_IN_A_SHARD = 256
"""The most work that an interruption loses."""


def pretrained_network(name: str, size: tuple[int, int], channels: int = 3, whole_picture: bool = True) -> Any:
    """A timm model without its classifier, for images of (height, width). Its weights are downloaded once."""
    import timm

    try:
        network: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=_downloaded(name), num_classes=0, in_chans=channels
        )
    except Exception as error:  # timm and the hub's client raise many unrelated types
        raise InputError(
            f"The backbone {name} could not be loaded ({str(error).partition(chr(10))[0]}). Give a name from "
            "timm.list_pretrained(), whose first use needs the network, or local-dir:FOLDER."
        ) from None
    adapt_to_size(network, name, size, channels, whole_picture)
    return network


def _downloaded(name: str) -> dict[str, str] | None:
    """Where the weights already lie. Given that, timm does not ask the hub whether they have changed."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors") if config and config.hf_hub_id else None
    return {"file": file} if isinstance(file, str) else None


def pretrained_moments(network: Any) -> Tensor:
    """(2, channels, 1, 1) the mean and deviation that a timm model expects of pixels in [0, 1]."""
    return torch.tensor([network.pretrained_cfg["mean"], network.pretrained_cfg["std"]])[..., None, None]


@dataclass(frozen=True)
class Backbone:
    """Any timm model, frozen. It runs in bfloat16 where the hardware has it."""

    name: str = DEFAULT_BACKBONE
    size: int = 224
    """The side that images are resized to, without cropping."""
    device: Literal["auto", "cpu"] = "auto"
    whole_picture: bool = True
    """Whether images are enlarged to fill the network's last patches, without which it drops their edges."""

    def __post_init__(self) -> None:
        require(28 <= self.size <= 1024, f"The image size must be from 28 to 1024, got {self.size}.")

    @cached_property
    def network(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            network = pretrained_network(self.name, (self.size, self.size), whole_picture=self.whole_picture)
        return network.eval().to(resolve_device(self.device), memory_format=torch.channels_last)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, which a name does not fix, and with an enlargement of the images."""
        weights = digest(*self.network.parameters())
        return digest(weights, self.network.enlarged_to) if self.network.enlarged_to else weights

    @property
    def batch_size(self) -> int:
        pixels = 2**22 if resolve_device(self.device).type == "cuda" else 2**19
        return max(1, pixels // self.size**2)

    def embed(self, images: Tensor) -> Tensor:
        """(m, d) features of one batch of images: uint8, or floats in [0, 1]."""
        device = resolve_device(self.device)
        pixels = images.to(device).float() / (255 if images.dtype == torch.uint8 else 1)
        if pixels.shape[2:] != (self.size, self.size):
            pixels = functional.interpolate(pixels, self.size, mode="bicubic", antialias=True).clamp_(0, 1)
        mean, deviation = pretrained_moments(self.network).to(device)
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            features = self.network(((pixels - mean) / deviation).contiguous(memory_format=torch.channels_last))
        return features.float().cpu()

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """Each image's features are cached, so an interrupted or extended data set costs only what is new."""
        _check_images(images)
        cache, keys = user_cache(), [digest(image) for image in images]
        family = digest(self.fingerprint, self.size, has_bfloat16(resolve_device(self.device)), version("timm"))
        known: dict[str, Tensor] = {}
        wanted = set(keys)
        for shard in cache.family(family):
            known |= {key: row for key, row in zip(shard["keys"], shard["features"], strict=True) if key in wanted}
        new = list({key: row for row, key in enumerate(keys) if key not in known}.values())
        log.info("Embedding %d images; %d more are in the cache.", len(new), len(known))
        with progress(None, "Embedding", total=len(new), unit=" images") as bar:
            for first in range(0, len(new), IMAGES_IN_A_SHARD):
                rows = new[first : first + IMAGES_IN_A_SHARD]
                names, features = [keys[row] for row in rows], self.transform(images[rows], {})
                cache.put(f"{family}-{digest(names)}", {"keys": names, "features": features})
                known.update(zip(names, features, strict=True))
                bar.update(len(rows))
        return torch.stack([known[key] for key in keys]), {}

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        _check_images(images)
        _ = self.network  # loaded once, before the threads start
        return torch.cat(list(across_cores(self.embed, images.split(self.batch_size))))


def _check_images(images: Tensor) -> None:
    shape = tuple(images.shape[1:])
    require(len(shape) == 3 and shape[0] in (1, 3), f"A backbone needs grey or RGB images, not the shape {shape}.")
    plain = images.dtype == torch.uint8 or (images.min() >= 0 and images.max() <= 1)
    require(plain, "A backbone needs uint8 pixels or floats from 0 to 1. Leave Normalize out of the transform.")
