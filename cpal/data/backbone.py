"""Features from a frozen pretrained network."""

import logging
import threading
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.input_size import adapt_to_size
from cpal.errors import InputError, require
from cpal.numerics.cores import across_cores
from cpal.numerics.devices import CPU, autocast, check_device, fast_dtype, image_layout, resolve_device
from cpal.numerics.memory import inference_batch
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.progress import progress
from cpal.store import Record, digest, user_cache

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
IMAGES_IN_A_SHARD = 256
"""The most work that an interruption loses."""
PIXELS_IN_CACHE = 2**19
PIXELS_ON_A_GPU = 2**23
"""The largest batch."""

_gpu_turn = threading.Lock()
"""Every core reads images, but a GPU has room for one batch at a time."""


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
    """Any timm model, frozen. It runs at the quickest precision that the hardware has."""

    name: str = DEFAULT_BACKBONE
    size: int = 224
    """The side that images are resized to, without cropping."""
    device: str = "auto"
    whole_picture: bool = True
    """Whether images are enlarged to fill the network's last patches, without which it drops their edges."""

    def __post_init__(self) -> None:
        require(28 <= self.size <= 1024, f"The image size must be from 28 to 1024, got {self.size}.")
        check_device(self.device)

    @cached_property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    @cached_property
    @default_modes
    def network(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            network = pretrained_network(self.name, (self.size, self.size), whole_picture=self.whole_picture)
        return network.eval().to(self._device, memory_format=image_layout(self._device))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, which a name does not fix, and with an enlargement of the images."""
        weights = digest(*self.network.parameters())
        return digest(weights, self.network.enlarged_to) if self.network.enlarged_to else weights

    @cached_property
    def batch_size(self) -> int:
        """Asking for it loads the network, which must be done before any threads share it."""
        network = self.network
        if self._device == CPU:
            return max(1, PIXELS_IN_CACHE // self.size**2)
        example = self._pixels(torch.zeros(2, 3, self.size, self.size, dtype=torch.uint8))
        return inference_batch(network, example, PIXELS_ON_A_GPU // self.size**2)

    @default_modes
    def embed(self, images: Tensor) -> Tensor:
        """(m, d) features of one batch of images: uint8, or floats in [0, 1]."""
        if self._device == CPU:
            return self._features(images, fast_dtype(CPU))
        with _gpu_turn, exact_convolutions(self._device):
            features = self._features(images, fast_dtype(self._device))
            overflowed = not features.isfinite().all()  # some networks do in float16
            return self._features(images, torch.float32) if overflowed else features

    def _features(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        pixels = self._pixels(images)
        with torch.no_grad(), autocast(self._device, dtype):
            return self.network(pixels).float().cpu()

    def _pixels(self, images: Tensor) -> Tensor:
        """As the network takes them."""
        pixels = images.to(self._device) / 255 if images.dtype == torch.uint8 else images.float().to(self._device)
        if pixels.shape[2:] != (self.size, self.size):
            pixels = functional.interpolate(pixels, self.size, mode="bicubic", antialias=True).clamp_(0, 1)
        mean, deviation = pretrained_moments(self.network).to(self._device)
        return ((pixels - mean) / deviation).contiguous(memory_format=image_layout(self._device))

    @default_modes
    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """Each image's features are cached, so an interrupted or extended data set costs only what is new."""
        _check_images(images)
        cache, keys = user_cache(), [digest(image) for image in images]
        family = digest(self.fingerprint, self.size, fast_dtype(self._device), version("timm"))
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

    @default_modes
    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        _check_images(images)
        return torch.cat(list(across_cores(self.embed, images.split(self.batch_size))))


def _check_images(images: Tensor) -> None:
    shape = tuple(images.shape[1:])
    require(len(shape) == 3 and shape[0] in (1, 3), f"A backbone needs grey or RGB images, not the shape {shape}.")
    plain = images.dtype == torch.uint8 or (images.min() >= 0 and images.max() <= 1)
    require(plain, "A backbone needs uint8 pixels or floats from 0 to 1. Leave Normalize out of the transform.")
