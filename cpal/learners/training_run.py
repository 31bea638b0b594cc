"""Take the steps of one `RecipeModule` without a Trainer's cost for each. `parallel_training` drives several."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cpal.items import Items
from cpal.learners.journal import Journal
from cpal.numerics.devices import autocast
from cpal.numerics.dropout import restore_dropout, seed_dropout
from cpal.numerics.tensors import generator, row_blocks

if TYPE_CHECKING:
    from cpal.learners.recipe_module import RecipeModule

STEPS_AT_ONCE = 20
"""Batches are drawn for this many steps at a time, which Lightning sees as one."""
SMALL_IMAGE_VALUES = 3 * 64 * 64
"""Up to this size, the images of all those steps are augmented together. Of larger ones, no more bytes than that."""
MAX_NORMALISED_BYTES = 2**26
"""Labelled images are normalised once if their floats fit in this. Otherwise they are kept as they came."""
ROUNDING = 1e-6
"""A float pixel this near to one of the 256 levels is that level."""
LOSS_SCALE = 2.0**10
"""Keeps float16 gradients from vanishing. From torch's higher default, a short recipe would lose its first steps."""


class TrainingRun:
    """One module in training, with its own data and generators.

    The augmentation, the loss, the optimiser and the schedule are the module's. Everything stays on the images' device,
    and a step never waits for that device.

    Args:
        module: is trained in place. Its moments are set.
        images: (n, channels, height, width) as the module takes them.
        labels: (n,) class indices.
        seed: decides the batches, augmentations and dropout.
        dtype: the precision of the forward pass.
        journal: a job's, for `log`.
    """

    def __init__(
        self,
        module: RecipeModule,
        images: Tensor,
        labels: Tensor,
        seed: int,
        dtype: torch.dtype,
        journal: Journal | None = None,
    ) -> None:
        self.module = module
        self.is_normalised = _is_normalised_once(images.numel())
        self.images = module.normalised(images) if self.is_normalised else images
        self.labels = labels
        self.dtype = dtype
        self.journal = journal
        self.optimiser, self.scheduler = module.optimiser_and_scheduler(module.recipe.steps)
        self.scaler = torch.amp.GradScaler(images.device.type, LOSS_SCALE, enabled=dtype == torch.float16)
        self.rng = generator(seed, "batches", images.device)
        self.dropout_rng = generator(seed, "dropout", images.device)
        seed_dropout(module.network, self.dropout_rng)

    def take_steps(self, steps: range) -> None:
        """Train for the next steps of the schedule."""
        for images, targets in self._batches(len(steps)):
            self.last_lr = self.optimiser.param_groups[0]["lr"]
            self.step(images, targets)
            self.scheduler.step()

    def step(self, images: Tensor, targets: Tensor) -> None:
        self.module.zero_grad()
        with autocast(images.device, self.dtype):
            loss = self.module.loss(images, targets)
        self.scaler.scale(loss).backward()
        self.optimiser.step(scaler=self.scaler)
        self.scaler.update()
        self.last_loss = loss.detach()

    def log(self, step: int) -> None:
        """Give the journal the latest step's metrics."""
        if self.journal:
            self.journal.write(self.metrics(), step + 1)

    def metrics(self) -> dict[str, float]:
        """Of the latest step. This waits for the device."""
        return {"loss": self.last_loss.item(), "lr": self.last_lr}

    def release(self) -> None:
        """Free all but the weights, at once: a finished Trainer keeps its module until the garbage collector runs."""
        restore_dropout(self.module.network)
        self.module.zero_grad()
        self.optimiser.release()
        vars(self).clear()

    def _batches(self, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The augmented images and the targets of each step."""
        batch_size = self.module.batch_size
        block_size = batch_size * _steps_augmented_together(self.images.shape[1:].numel())
        for rows in self._shuffled_rows(steps * batch_size).split(block_size):
            images = self.images[rows] if self.is_normalised else self.module.normalised(self.images[rows])
            images, targets = self.module.augmented(images, self.labels[rows], self.rng)
            yield from zip(images.split(batch_size), targets.split(batch_size), strict=True)

    def _shuffled_rows(self, count: int) -> Tensor:
        """From as many shuffled epochs as that takes."""
        epochs = math.ceil(count / len(self.images))
        sort_keys = torch.rand(epochs, len(self.images), generator=self.rng, device=self.rng.device)
        return sort_keys.argsort(1).flatten()[:count]


class CudaGraphTrainingRun(TrainingRun):
    """Replays its step as a CUDA graph on a stream of its own, so that many small networks fill a GPU."""

    EAGER_STEPS = 3
    """Capture needs the optimisers' state and cuDNN's plans to exist."""

    stream: torch.cuda.Stream | None = None
    graph: torch.cuda.CUDAGraph | None = None
    steps_taken = 0

    def take_steps(self, steps: range) -> None:
        if self.stream is None:
            self.stream = torch.cuda.Stream(self.images.device)
            self.stream.wait_stream(torch.cuda.current_stream(self.images.device))
        with torch.cuda.stream(self.stream):
            super().take_steps(steps)

    def step(self, images: Tensor, targets: Tensor) -> None:
        self.steps_taken += 1
        if self.steps_taken <= self.EAGER_STEPS:
            super().step(images, targets)
            return
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            self.static_images = images.clone()
            self.static_targets = targets.clone()
            # This records the step without running it. By default, another thread's use of the GPU would abort that.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                super().step(self.static_images, self.static_targets)
        self.static_images.copy_(images)
        self.static_targets.copy_(targets)
        self.optimiser.send_rates()
        self.graph.replay()

    def metrics(self) -> dict[str, float]:
        with torch.cuda.stream(self.stream):  # no other stream would wait for the loss
            return super().metrics()

    def release(self) -> None:
        """Left to the garbage collector, a graph could be destroyed during a later capture, and abort it."""
        torch.cuda.synchronize(self.images.device)
        self.graph = None
        super().release()


def read_labelled(items: Items) -> Tensor:
    """All the images. Many large floats become bytes if that loses nothing, as for those that `ToTensor` made.

    Unlike indexing, `read_all` draws a random transform from a fixed seed.
    """
    image_values = items.shape[1:].numel()
    is_large = image_values > SMALL_IMAGE_VALUES and not _is_normalised_once(items.shape.numel())
    if not is_large or items.dtype == torch.uint8:
        return items.read_all()
    pixels = torch.empty(items.shape, dtype=torch.uint8)
    for rows in row_blocks(len(items), image_values):
        floats = items.subset(torch.arange(len(items))[rows]).read_all().cpu()
        pixels[rows] = (floats * 255).round_().clamp_(0, 255)
        if not torch.allclose(pixels[rows].to(floats.dtype) / 255, floats, rtol=0, atol=ROUNDING):
            del pixels
            return items.read_all()
    return pixels


def image_bytes_to_train(shape: Sequence[int], dtype: torch.dtype, labels: int, batch_size: int) -> int:
    """About the most memory that a run's images take: the labelled ones, and a block of augmented steps."""
    values = math.prod(shape)
    kept_type = torch.float32 if _is_normalised_once(labels * values) else dtype
    augmented = 4 * _steps_augmented_together(values) * batch_size  # augmenting makes copies
    return values * (labels * kept_type.itemsize + augmented * torch.float32.itemsize)


def _is_normalised_once(values: int) -> bool:
    return values * torch.float32.itemsize <= MAX_NORMALISED_BYTES


def _steps_augmented_together(image_values: int) -> int:
    steps = STEPS_AT_ONCE * SMALL_IMAGE_VALUES // image_values
    return min(max(1, steps), STEPS_AT_ONCE)
