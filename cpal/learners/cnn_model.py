"""A network that `Cnn` has trained. Predicting with it needs no Lightning."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from cpal.errors import CpalError
from cpal.items import Items, as_items
from cpal.learners.architectures import CNN_SETTINGS, Architecture
from cpal.learners.base import Model, Weights
from cpal.learners.prediction import Prediction
from cpal.learners.rebuilt import Probe
from cpal.learners.recipe import Recipe, augment, normalise, tta_draws
from cpal.numerics.devices import CPU, from_first_process, image_layout
from cpal.numerics.dropout import dropout_layers, dropout_on
from cpal.numerics.memory import GrowingRows, inference_batch_size
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.store import Record

CPU_BATCH_PIXELS = 2**17
"""On the CPU, a batch for prediction has about this many pixels, so that its activations stay in the cache."""
MIN_CPU_BATCH = 16
MAX_GPU_BATCH = 1024
"""The most images in a batch for prediction on a GPU."""
NETWORK_PREFIX = "network."
"""Among a model's weights, the network's have the names that they have in a `RecipeModule`."""


@dataclass(frozen=True, eq=False)
class CnnModel(Model):
    """A trained network with the preprocessing that its images need."""

    network: Any
    """A module with a `body` and a `head`."""
    architecture: Architecture
    """What the network was built from, to build it again when the model is loaded."""
    recipe: Recipe
    moments: Tensor
    """(2, channels, 1, 1) each channel's mean and standard deviation. The model predicts on their device."""
    probe: Probe | None = None
    chosen_by_calibration: bool = False
    is_distributed: bool = False
    """Whether other processes have the same model."""

    @default_modes
    @torch.no_grad()
    def predict(self, inputs: Tensor | Items) -> Prediction:
        """Softmax outputs and the body's embeddings, in full precision and on the CPU."""
        logits = GrowingRows(len(inputs))
        embeddings = GrowingRows(len(inputs))
        with exact_convolutions(self.moments.device):
            for batch in self._batches(as_items(inputs), self._prepare(inputs)):
                view_embeddings = [self.network.body(view) for view in self._test_time_views(batch)]
                view_logits = torch.stack([self.network.head(each) for each in view_embeddings])
                logits.append(view_logits.mean(0))
                embeddings.append(view_embeddings[0])
        outputs = logits.joined().double().softmax(1)
        if not outputs.isfinite().all():
            raise CpalError("Training diverged: the network's outputs are not finite. Lower learner.recipe.lr.")
        return Prediction(outputs, embeddings.joined(), "probabilities", has_dropout=bool(dropout_layers(self.network)))

    @default_modes
    @torch.no_grad()
    def dropout_passes(self, inputs: Tensor | Items, passes: int, seed: int) -> Tensor:
        """On the CPU, and without test-time augmentation: a mean over views would average the masks away."""
        device = self.moments.device
        logits = GrowingRows(len(inputs))
        with exact_convolutions(device):
            batch_size = self._prepare(inputs)
            with dropout_on(self.network, seed, device):
                for batch in self._batches(as_items(inputs), batch_size):
                    logits.append(self._passes(next(self._test_time_views(batch)), passes))
        return logits.joined().transpose(0, 1)

    def state(self) -> Record:
        description = CNN_SETTINGS.describe(self.architecture)
        return {
            "architecture": description,
            "probe": self.probe.state(self.predict) if self.probe and not description else None,
            "recipe": asdict(self.recipe),
            "moments": self.moments.cpu(),
            "weights": {name: value.cpu() for name, value in self.network.state_dict().items()},
        }

    def agreed(self, picks: Tensor) -> Tensor:
        return from_first_process(picks, self.moments.device) if self.is_distributed else picks

    def weights(self) -> Weights:
        """A copy of the network's, and the moments."""
        weights = self.network.state_dict(prefix=NETWORK_PREFIX) | {"moments": self.moments}
        return {name: value.to(CPU, copy=True) for name, value in weights.items()}

    def _prepare(self, inputs: Tensor | Items) -> int:
        """Make the network ready to predict on its device, and return the batch size for these images."""
        device = self.moments.device
        self.network.to(device, memory_format=image_layout(device)).eval()
        max_batch = MAX_GPU_BATCH
        if device == CPU:
            max_batch = max(MIN_CPU_BATCH, CPU_BATCH_PIXELS // inputs.shape[2:].numel())
        first_two = next(self._batches(as_items(inputs), 2))
        return inference_batch_size(self.network, next(self._test_time_views(first_two)), max_batch)

    def _batches(self, items: Items, size: int) -> Iterator[Tensor]:
        """Each is read when it is asked for. Unlike indexing, `read_all` draws a random transform from a fixed seed."""
        if items.in_memory is not None:
            return iter(items.in_memory.split(size))
        return (items.subset(rows).read_all() for rows in torch.arange(len(items)).split(size))

    def _test_time_views(self, batch: Tensor) -> Iterator[Tensor]:
        """The images as the network takes them, and then each test-time augmentation of them."""
        images = normalise(batch.to(self.moments.device), self.recipe, self.moments)
        layout = image_layout(images.device)
        yield images.contiguous(memory_format=layout)
        for draws in tta_draws(self.recipe.views)[1:]:
            yield augment(images, self.recipe, draws).contiguous(memory_format=layout)

    def _passes(self, images: Tensor, passes: int) -> Tensor:
        """(n, passes, classes) logits. A body without dropout runs only once."""
        body = self.network.body
        if dropout_layers(body):
            embeddings = (body(images) for _ in range(passes))
        else:
            shared = body(images)
            embeddings = (shared.clone() for _ in range(passes))  # the head's dropout may work in place
        return torch.stack([self.network.head(each) for each in embeddings], dim=1)


def network_weights(weights: Weights) -> Weights:
    """The network's own `state_dict`, from what `CnnModel.weights` gave."""
    names = [name for name in weights if name.startswith(NETWORK_PREFIX)]
    return {name.removeprefix(NETWORK_PREFIX): weights[name] for name in names}
