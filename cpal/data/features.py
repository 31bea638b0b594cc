"""Fixed features for the learners that do not learn their own. None of them sees a label."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.backbone import Backbone
from cpal.data.sift import PATCH, dense_sift, pyramid_codes
from cpal.errors import require, require_positive
from cpal.numerics.feature_maps import principal_axes
from cpal.numerics.kmeans import kmeans
from cpal.numerics.tensors import generator
from cpal.progress import progress
from cpal.registry import Registry
from cpal.store import Record


class Features(Protocol):
    """A frozen dataclass whose fields are its settings."""

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """The (n, d) features of a whole data set, and the tensors that `transform` needs."""
        ...

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        """(m, d) features of new images."""
        ...


@dataclass(frozen=True)
class RandomFaces:
    """Projections of the grey image on random unit directions, scaled to unit length."""

    dimensions: int = 504
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.dimensions >= 1, f"dimensions must be 1 or more, got {self.dimensions}.")

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        pixels = _grey(images[:1]).numel()
        directions = torch.randn(self.dimensions, pixels, generator=generator(self.seed, "randomfaces"))
        fitted = {"directions": functional.normalize(directions).half()}  # half the size in a saved model
        return self.transform(images, fitted), fitted

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        directions = fitted["directions"].float().T
        return functional.normalize(torch.cat([_grey(block).flatten(1) @ directions for block in images.split(256)]))


@dataclass(frozen=True)
class SiftPyramid:
    """Dense SIFT, coded by a k-means codebook, pooled over 1, 4 and 16 regions, then reduced by PCA."""

    words: int = 1024
    stride: int = 4
    dimensions: int = 3000
    """At most the rank of the data is kept."""
    samples: int = 100_000
    """How many descriptors the codebook is learned from."""
    seed: int = 0
    learns_from_items = True  # the calibration items among them, so a saved model's sets have no guarantee

    def __post_init__(self) -> None:
        require_positive(self, "words", "stride", "dimensions", "samples")

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        side = min(_grey(images[:1]).shape[1:])
        require(side >= 2 * PATCH, f"SIFT needs images of at least {2 * PATCH} pixels a side. Raise data.size.")
        require(len(images) <= 20_000, f"SIFT features take at most 20000 images, got {len(images)}.")
        rng = generator(self.seed, "codebook")
        # Patches that do not overlap make a cheaper and more varied sample.
        blocks = (dense_sift(_grey(block), PATCH).flatten(0, 2) for block in images.split(8))
        share = self.samples / len(images) / dense_sift(_grey(images[:1]), PATCH).shape[:3].numel()
        sample = torch.cat([block[torch.rand(len(block), generator=rng) < share] for block in blocks])
        words = kmeans(sample, min(self.words, len(sample)), rng, max_steps=10)[0]
        pyramids = self._pyramids(images, words)
        mean = pyramids.mean(0)
        # Scaling comes before PCA: after it, new images would differ from those that span the components.
        centred = functional.normalize(pyramids - mean)
        components = principal_axes(centred, self.dimensions)[1].half()
        return centred @ components.float(), {"words": words, "mean": mean, "components": components}

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        centred = functional.normalize(self._pyramids(images, fitted["words"]) - fitted["mean"])
        return centred @ fitted["components"].float()

    def _pyramids(self, images: Tensor, words: Tensor) -> Tensor:
        blocks = progress(images.split(4), "SIFT")
        codes = [pyramid_codes(dense_sift(_grey(block), self.stride), words) for block in blocks]
        return functional.normalize(torch.cat(codes).sqrt())


FEATURES: Registry[Features] = Registry(
    "features", {"randomfaces": RandomFaces, "sift": SiftPyramid, "backbone": Backbone}
)


def _grey(images: Tensor) -> Tensor:
    require(images.ndim == 4, f"These features need images, but the items have the shape {tuple(images.shape[1:])}.")
    return images.float().mean(1) / (255 if images.dtype == torch.uint8 else 1)
