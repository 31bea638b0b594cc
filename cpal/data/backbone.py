"""Features from a frozen pretrained network."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.embedding import embed_in_chunks
from cpal.data.input_size import adapt_to_size
from cpal.errors import InputError, require
from cpal.items import ROWS_AT_ONCE, Items
from cpal.numerics.devices import CPU, autocast, check_device, fast_dtype, image_layout, resolve_device
from cpal.numerics.memory import inference_batch_size
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.progress import progress
from cpal.store import Record, digest, user_cache

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
IMAGES_PER_SHARD = 256
"""How many images' features go into one file of the cache. An interruption loses about that much work."""
CPU_BATCH_PIXELS = 2**19
"""The pixels in one batch on a CPU: few enough for the processor's cache."""
GPU_BATCH_PIXELS = 2**23
"""The most pixels in one batch on a GPU."""

_gpu_lock = threading.Lock()
"""Every core reads images, but a GPU has room for one batch at a time."""


def pretrained_network(name: str, size: tuple[int, int], channels: int = 3, whole_picture: bool = True) -> Any:
    """A timm model without its classifier, for images of (height, width). Its weights are downloaded once."""
    import timm

    try:
        network: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=_cached_weights(name), num_classes=0, in_chans=channels
        )
    except Exception as error:  # timm and the hub's client raise many unrelated types
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The backbone {name} could not be loaded ({cause}). Give a name from "
            "timm.list_pretrained(), whose first use needs the network, or local-dir:FOLDER."
        ) from None
    adapt_to_size(network, name, size, channels, whole_picture)
    return network


def _cached_weights(name: str) -> dict[str, str] | None:
    """A timm config that points at weights on this disk, so that timm does not ask the hub for newer ones."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not config or not config.hf_hub_id:
        return None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return {"file": file} if isinstance(file, str) else None


def pretrained_mean_std(network: Any) -> Tensor:
    """(2, channels, 1, 1) the mean and standard deviation by which a timm model normalises pixels in [0, 1]."""
    return torch.tensor([network.pretrained_cfg["mean"], network.pretrained_cfg["std"]])[..., None, None]


@dataclass(frozen=True)
class Backbone:
    """Image features from any timm model, frozen. It runs at the quickest precision that the hardware has.

    Args:
        name: a name from `timm.list_pretrained()`, or `local-dir:FOLDER`. The default is DINOv2-S.
            The weights are downloaded on first use.
        size: the side that images are resized to, without cropping; from 28 to 1024.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". The features always come back on the CPU.
        whole_picture: if the network's patches do not divide `size`, enlarge the images until they do.
            Otherwise the network drops their right and bottom edges.

    Example:
        >>> images = torch.randint(256, (4, 3, 64, 64), dtype=torch.uint8)
        >>> features, _ = Backbone().fit(images)  # doctest: +SKIP
        >>> features.shape  # doctest: +SKIP
        torch.Size([4, 384])
    """

    name: str = DEFAULT_BACKBONE
    size: int = 224
    device: str = "auto"
    whole_picture: bool = True

    def __post_init__(self) -> None:
        require(28 <= self.size <= 1024, f"The image size must be from 28 to 1024, got {self.size}.")
        check_device(self.device)

    @cached_property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    @cached_property
    @default_modes
    def network(self) -> Any:
        """The timm model in eval mode, loaded on first use."""
        with torch.random.fork_rng(devices=[]):
            network = pretrained_network(self.name, (self.size, self.size), whole_picture=self.whole_picture)
        return network.eval().to(self._device, memory_format=image_layout(self._device))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, which can change under one name, and of the size that images are enlarged to."""
        weights = digest(*self.network.parameters())
        return digest(weights, self.network.enlarged_to) if self.network.enlarged_to else weights

    @cached_property
    def batch_size(self) -> int:
        """How many images `embed` should get at once."""
        network = self.network  # loaded here on any device, before threads share it
        if self._device == CPU:
            return max(1, CPU_BATCH_PIXELS // self.size**2)
        example = self._preprocess(torch.zeros(2, 3, self.size, self.size, dtype=torch.uint8))
        return inference_batch_size(network, example, GPU_BATCH_PIXELS // self.size**2)

    @default_modes
    def embed(self, images: Tensor) -> Tensor:
        """(m, d) features of one batch of images: uint8, or floats in [0, 1]."""
        if self._device == CPU:
            return self._forward(images, fast_dtype(CPU))
        with _gpu_lock, exact_convolutions(self._device):
            features = self._forward(images, fast_dtype(self._device))
            overflowed = not features.isfinite().all()  # some networks do in float16
            return self._forward(images, torch.float32) if overflowed else features

    def _forward(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        pixels = self._preprocess(images)
        with torch.no_grad(), autocast(self._device, dtype):
            # A transformer's features are a view of all its tokens, which a copy lets go.
            return self.network(pixels).float().cpu().clone()

    def _preprocess(self, images: Tensor) -> Tensor:
        """The images resized and normalised, on the network's device."""
        is_uint8 = images.dtype == torch.uint8
        pixels = images.to(self._device) / 255 if is_uint8 else images.float().to(self._device)
        if pixels.shape[2:] != (self.size, self.size):
            pixels = functional.interpolate(pixels, self.size, mode="bicubic", antialias=True).clamp_(0, 1)
        mean, std = pretrained_mean_std(self.network).to(self._device)
        return ((pixels - mean) / std).contiguous(memory_format=image_layout(self._device))

    @default_modes
    def fit(self, images: Tensor | Items) -> tuple[Tensor, Record]:
        """Embed a data set. Features are cached by image, so an interrupted or extended one costs only what is new.

        Args:
            images: (n, 1 or 3, height, width) uint8, or floats in [0, 1]. `FolderItems` are never held whole.

        Returns:
            The (n, d) float32 features, and an empty dictionary, since a frozen network learns nothing.
        """
        _check_images(images)
        cache = user_cache()
        cache_prefix = digest(self.fingerprint, self.size, fast_dtype(self._device), version("timm"))
        keys = _digests(images)
        row_of_key = {key: row for row, key in enumerate(keys)}  # copies of an image are embedded once

        features_of_key: dict[str, Tensor] = {}
        for shard in cache.with_prefix(cache_prefix):
            for key, features in zip(shard["keys"], shard["features"], strict=True):
                if key in row_of_key:
                    features_of_key[key] = features

        new_rows = [row for key, row in row_of_key.items() if key not in features_of_key]
        log.info("Embedding %d images; %d more are in the cache.", len(new_rows), len(features_of_key))
        for chunk in embed_in_chunks(self, new_rows, lambda row: (keys[row], images[row]), IMAGES_PER_SHARD):
            shard_keys, shard_features = zip(*chunk, strict=True)
            shard = {"keys": list(shard_keys), "features": torch.stack(shard_features)}
            cache.put(f"{cache_prefix}-{digest(shard['keys'])}", shard)
            features_of_key.update(zip(shard_keys, shard_features, strict=True))
        return torch.stack([features_of_key[key] for key in keys]), {}

    @default_modes
    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        """Embed new images, without the cache.

        Args:
            images: (m, 1 or 3, height, width) uint8, or floats in [0, 1].
            fitted: not used; the `Features` protocol passes it.

        Returns:
            (m, d) float32 features.
        """
        _check_images(images)
        rows = range(len(images))
        if not rows:
            return self.embed(images)
        [everything] = embed_in_chunks(self, rows, lambda row: (row, images[row]), chunk_size=len(rows))
        _, features = zip(*everything, strict=True)
        return torch.stack(features)


def _blocks(images: Tensor | Items) -> Iterator[Tensor]:
    for start in range(0, len(images), ROWS_AT_ONCE):
        yield images[start : start + ROWS_AT_ONCE]


def _digests(images: Tensor | Items) -> list[str]:
    """A hash of each image's pixels, so that files and tensors of the same images share their cached features."""
    digests = (digest(image) for block in _blocks(images) for image in block)
    return list(progress(digests, "Reading", total=len(images), unit=" images"))


def _check_images(images: Tensor | Items) -> None:
    shape = tuple(images.shape[1:])
    require(len(shape) == 3 and shape[0] in (1, 3), f"A backbone needs grey or RGB images, not the shape {shape}.")
    in_range = images.dtype == torch.uint8 or all(block.min() >= 0 and block.max() <= 1 for block in _blocks(images))
    require(in_range, "A backbone needs uint8 pixels or floats from 0 to 1. Leave Normalize out of the transform.")
