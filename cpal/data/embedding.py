"""The embedding pipeline: load images, run them through a network in batches, and hand back chunks to store."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from cpal.numerics.cores import parallel_map
from cpal.progress import progress


class Encoder(Protocol):
    """The part of a `Backbone` that the pipeline uses."""

    @property
    def batch_size(self) -> int: ...

    def embed(self, images: Tensor) -> Tensor:
        """(m, d) features of (m, channels, height, width) images. Several threads call it at once."""
        ...


def embed_in_chunks[Source, Key](
    encoder: Encoder, sources: Sequence[Source], load: Callable[[Source], tuple[Key, Tensor | None]], chunk_size: int
) -> Iterator[list[tuple[Key, Tensor | None]]]:
    """Embed every source, with a progress bar. Each core loads and embeds a batch of its own.

    A caller that stores each chunk as it arrives loses little work to an interruption.

    Args:
        encoder: the network.
        sources: what `load` is called with.
        load: gives a source's key and its (channels, height, width) image, or None for an image to skip.
        chunk_size: the number of sources in a chunk. No batch spans two chunks, and half-precision features
            depend a little on their batch, so another chunk size can change their last bits.

    Yields:
        Lists of (key, features) in the order of `sources`. The features are (d,), or None for a skipped image.
    """
    if not sources:
        return
    batch_size = encoder.batch_size
    batches = (batch for chunk in _split(sources, chunk_size) for batch in _split(chunk, batch_size))

    def embed_batch(batch: Sequence[Source]) -> list[tuple[Key, Tensor | None]]:
        loaded = [load(source) for source in batch]
        images = [image for _, image in loaded if image is not None]
        features = iter(encoder.embed(torch.stack(images)) if images else ())
        return [(key, None if image is None else next(features)) for key, image in loaded]

    finished: list[tuple[Key, Tensor | None]] = []
    with progress(None, "Embedding", total=len(sources), unit=" images") as bar:
        for results in parallel_map(embed_batch, batches):
            bar.update(len(results))
            finished += results
            if len(finished) == chunk_size:
                yield finished
                finished = []
    if finished:
        yield finished


def _split[Source](sources: Sequence[Source], size: int) -> Iterator[Sequence[Source]]:
    for start in range(0, len(sources), size):
        yield sources[start : start + size]
