"""Fixed features for the learners that do not learn their own. None of them sees a label."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.backbone import Backbone
from cpal.data.folder_items import FolderItems
from cpal.data.sift import PATCH, dense_sift, pyramid_codes
from cpal.errors import require, require_positive
from cpal.items import Items
from cpal.numerics.feature_maps import principal_axes
from cpal.numerics.kmeans import kmeans
from cpal.numerics.tensors import generator
from cpal.progress import progress
from cpal.registry import Registry
from cpal.store import Record

SIFT_MAX_IMAGES = 20_000
# How many images each step takes at once, which bounds its memory.
PROJECTION_BATCH = 256
CODEBOOK_BATCH = 8
PYRAMID_BATCH = 4


class Features(Protocol):
    """A feature extractor: a frozen dataclass whose fields are its settings.

    It keeps no state. What `fit` learns comes back as a dictionary of tensors, which is cached and saved with a model.

    Example:
        >>> @dataclass(frozen=True)
        ... class CentredPixels:
        ...     def fit(self, images):
        ...         fitted = {"mean": images.flatten(1).float().mean(0)}
        ...         return self.transform(images, fitted), fitted
        ...
        ...     def transform(self, images, fitted):
        ...         return images.flatten(1) - fitted["mean"]
        >>> features, fitted = CentredPixels().fit(torch.ones(5, 1, 4, 4))
        >>> features.shape
        torch.Size([5, 16])
    """

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """Learn from a whole data set, without its labels.

        Args:
            images: (n, channels, height, width) uint8, or floats in [0, 1].

        Returns:
            Their (n, d) features, and the dictionary of tensors that `transform` needs.
        """
        ...

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        """Extract the features of new images.

        Args:
            images: (m, channels, height, width), like those that `fit` got.
            fitted: the dictionary that `fit` returned.

        Returns:
            (m, d) features.
        """
        ...


@dataclass(frozen=True)
class RandomFaces:
    """`Features` that project the grey image on random unit directions, and scale the result to unit length.

    Args:
        dimensions: the number of directions, and so of features.
        seed: seeds the directions.

    Example:
        >>> images = torch.rand(5, 1, 8, 8)
        >>> extractor = RandomFaces(dimensions=10)
        >>> features, fitted = extractor.fit(images)
        >>> features.shape, extractor.transform(images[:2], fitted).shape
        (torch.Size([5, 10]), torch.Size([2, 10]))
    """

    dimensions: int = 504
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.dimensions >= 1, f"dimensions must be 1 or more, got {self.dimensions}.")

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """The (n, dimensions) features, and the directions; see `Features.fit`."""
        pixels = _grey(images[:1]).numel()
        directions = torch.randn(self.dimensions, pixels, generator=generator(self.seed, "randomfaces"))
        fitted = {"directions": functional.normalize(directions).half()}  # half the size in a saved model
        return self.transform(images, fitted), fitted

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        """(m, dimensions) features; see `Features.transform`."""
        directions = fitted["directions"].float().T
        projections = [_grey(batch).flatten(1) @ directions for batch in images.split(PROJECTION_BATCH)]
        return functional.normalize(torch.cat(projections))


@dataclass(frozen=True)
class SiftPyramid:
    """`Features` from a spatial pyramid: dense SIFT, coded by a k-means codebook, pooled, then reduced by PCA.

    The codes are pooled over 1, 4 and 16 regions. It takes up to 20,000 images, of at least 32 pixels a side.

    Args:
        words: the size of the codebook.
        stride: the pixels from one 16 x 16 patch to the next.
        dimensions: how many principal components to keep. At most the rank of the data is kept.
        samples: about how many descriptors the codebook is learned from.
        seed: seeds that sample and k-means.

    Example:
        >>> features, fitted = SiftPyramid(words=8, dimensions=3).fit(torch.rand(6, 1, 32, 32))
        >>> features.shape
        torch.Size([6, 3])
    """

    words: int = 1024
    stride: int = 4
    dimensions: int = 3000
    samples: int = 100_000
    seed: int = 0
    learns_from_items = True  # the calibration items among them, so a saved model's sets have no guarantee

    def __post_init__(self) -> None:
        require_positive(self, "words", "stride", "dimensions", "samples")

    def fit(self, images: Tensor) -> tuple[Tensor, Record]:
        """The (n, d) features, and the codebook, mean and principal components; see `Features.fit`."""
        side = min(_grey(images[:1]).shape[1:])
        require(side >= 2 * PATCH, f"SIFT needs images of at least {2 * PATCH} pixels a side. Raise data.size.")
        require(
            len(images) <= SIFT_MAX_IMAGES, f"SIFT features take at most {SIFT_MAX_IMAGES} images, got {len(images)}."
        )
        words = self._learn_codebook(images)
        pyramids = self._pyramids(images, words)
        mean = pyramids.mean(0)
        # Scaling comes before PCA: after it, new images would differ from those that span the components.
        centred = functional.normalize(pyramids - mean)
        components = principal_axes(centred, self.dimensions)[1].half()
        return centred @ components.float(), {"words": words, "mean": mean, "components": components}

    def transform(self, images: Tensor, fitted: Record) -> Tensor:
        """(m, d) features; see `Features.transform`."""
        centred = functional.normalize(self._pyramids(images, fitted["words"]) - fitted["mean"])
        return centred @ fitted["components"].float()

    def _learn_codebook(self, images: Tensor) -> Tensor:
        """(words, 128) k-means centres of a random sample of the images' descriptors."""
        rng = generator(self.seed, "codebook")
        # Patches that do not overlap make a cheaper and more varied sample.
        patches_per_image = dense_sift(_grey(images[:1]), stride=PATCH).shape[:3].numel()
        keep_probability = self.samples / len(images) / patches_per_image
        kept = []
        for batch in images.split(CODEBOOK_BATCH):
            descriptors = dense_sift(_grey(batch), stride=PATCH).flatten(0, 2)
            is_kept = torch.rand(len(descriptors), generator=rng) < keep_probability
            kept.append(descriptors[is_kept])
        sample = torch.cat(kept)
        return kmeans(sample, min(self.words, len(sample)), rng, max_steps=10)[0]

    def _pyramids(self, images: Tensor, words: Tensor) -> Tensor:
        """(n, 21 * words) square roots of the pooled codes, scaled to unit length."""
        batches = progress(images.split(PYRAMID_BATCH), "SIFT")
        codes = [pyramid_codes(dense_sift(_grey(batch), self.stride), words) for batch in batches]
        return functional.normalize(torch.cat(codes).sqrt())


FEATURES: Registry[Features] = Registry(
    "features", {"randomfaces": RandomFaces, "sift": SiftPyramid, "backbone": Backbone}
)


def fit_features(extractor: Features, items: Items) -> tuple[Tensor, Record]:
    """`extractor.fit` of all items. It gets a tensor, unless it is cpal's backbone and they are files."""
    # A subclass may have a `fit` of its own. A Dataset may be random, or unsafe to read twice and from threads.
    if type(extractor) is Backbone and isinstance(items, FolderItems):
        return extractor.fit(items)
    return extractor.fit(items.read_all())


def _grey(images: Tensor) -> Tensor:
    """(n, height, width) means over the channels, in [0, 1]."""
    require(images.ndim == 4, f"These features need images, but the items have the shape {tuple(images.shape[1:])}.")
    white = 255 if images.dtype == torch.uint8 else 1
    return images.float().mean(1) / white
