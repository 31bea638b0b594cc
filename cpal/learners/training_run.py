"""The training steps of one network, in plain PyTorch. `parallel_training` drives several of them with Lightning."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cpal.learners.recipe import Recipe, augment, cutmix, random_draws
from cpal.numerics.devices import autocast, image_layout
from cpal.numerics.tensors import generator

STEPS_AT_ONCE = 20
"""Batches are drawn and augmented for this many steps at a time, which Lightning sees as one."""
LOSS_SCALE = 2.0**10
"""Keeps float16 gradients from vanishing. From torch's higher default, a short recipe would lose its first steps."""
WARM_UP_SHARE = 0.3
"""The share of the steps during which the learning rate rises."""
FIRST_RATE = 0.04
"""The learning rate at the start, as a share of its peak."""


class SeededDropout(nn.Module):
    """Dropout with a generator of its own. With torch's global one, networks that train together would interfere."""

    def __init__(self, p: float, rng: torch.Generator) -> None:
        super().__init__()
        self.p = p
        self.rng = rng

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        is_kept = torch.rand(x.shape, generator=self.rng, device=x.device) >= self.p
        return x * is_kept / (1 - self.p)


class TrainingRun:
    """One network in training, with its own data, optimisers and generators.

    Everything stays on the images' device, and a step never waits for that device.

    Args:
        network: is trained in place.
        images: (n, channels, height, width), already normalised.
        targets: (n, classes) one-hot labels.
        recipe: the optimisers' and augmentations' settings.
        seed: decides the batches, augmentations and dropout.
        dtype: the precision of the forward pass.
    """

    def __init__(
        self, network: nn.Module, images: Tensor, targets: Tensor, recipe: Recipe, seed: int, dtype: torch.dtype
    ) -> None:
        self.network = network
        self.images = images
        self.targets = targets
        self.recipe = recipe
        self.dtype = dtype
        self.scaler = torch.amp.GradScaler(images.device.type, LOSS_SCALE, enabled=dtype == torch.float16)
        self.rng = generator(seed, "batches", images.device)
        self.dropout_rng = generator(seed, "dropout", images.device)
        _seed_dropout(network, self.dropout_rng)

        # A CUDA graph freezes Python numbers, so the rates that change from step to step are views of one tensor.
        self.schedule = _schedule(recipe).to(images.device)
        self.rates = self.schedule[0].clone()
        self.adamw_lr, self.muon_lr, self.muon_decay = self.rates

        # Muon takes the weights of all layers but the first and the last, and AdamW takes the rest.
        weights = [weight for weight in network.parameters() if weight.ndim > 1 and weight.requires_grad]
        self.muon_weights = weights[1:-1] if recipe.muon_lr else []
        muon_ids = {id(weight) for weight in self.muon_weights}
        others = [parameter for parameter in network.parameters() if id(parameter) not in muon_ids]
        self.adamw = torch.optim.AdamW(
            others, self.adamw_lr, weight_decay=recipe.weight_decay, fused=True, capturable=images.is_cuda
        )
        # torch's Muon takes only matrices and a Python rate. So it steps zero matrices at the rate 1, which turns
        # them into the updates, and `_step_muon` applies those.
        self.muon_updates = [torch.zeros_like(_as_matrix(weight)) for weight in self.muon_weights]
        self.muon = None
        if self.muon_weights:
            self.muon = torch.optim.Muon(self.muon_updates, lr=1.0, weight_decay=0.0, momentum=0.9)

    def take_steps(self, steps: range) -> None:
        """Train for some consecutive steps of the schedule."""
        image_batches, target_batches = self._batches(len(steps))
        for step, images, targets in zip(steps, image_batches, target_batches, strict=True):
            self.rates.copy_(self.schedule[step])
            self.step(images, targets)

    def step(self, images: Tensor, targets: Tensor) -> None:
        self.network.zero_grad()
        with autocast(images.device, self.dtype):
            logits = self.network(images)
        loss = functional.cross_entropy(logits.float(), targets, label_smoothing=self.recipe.label_smoothing)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.adamw)
        if self.muon is not None:
            self._step_muon(self.muon)
        self.scaler.update()

    def release(self) -> None:
        """Free all but the weights, at once: a finished Trainer keeps its module until the garbage collector runs."""
        self.network.zero_grad()
        self.adamw.state.clear()
        vars(self).clear()

    def _step_muon(self, muon: torch.optim.Optimizer) -> None:
        for update, weight in zip(self.muon_updates, self.muon_weights, strict=True):
            update.zero_()
            update.grad = None if weight.grad is None else _as_matrix(weight.grad)
        if self.scaler.is_enabled():
            # To skip a step that overflowed, the scaler would wait for the device. So those entries become 0 instead.
            self.scaler.unscale_(muon)
            for update in self.muon_updates:
                if update.grad is not None:
                    update.grad.nan_to_num_(0, 0, 0)
        muon.step()
        for update, weight in zip(self.muon_updates, self.muon_weights, strict=True):
            _as_matrix(weight).mul_(self.muon_decay).addcmul_(update, self.muon_lr)

    def _batches(self, steps: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The augmented images and the targets of each step, from as many shuffled epochs as that takes."""
        batch_size = self.recipe.batch_size
        needed = steps * batch_size
        epochs = math.ceil(needed / len(self.images))
        sort_keys = torch.rand(epochs, len(self.images), generator=self.rng, device=self.rng.device)
        rows = sort_keys.argsort(1).flatten()[:needed]
        images = augment(self.images[rows], self.recipe, random_draws(len(rows), self.rng))
        images, targets = cutmix(images, self.targets[rows], self.recipe.cutmix, self.rng)
        images = images.contiguous(memory_format=image_layout(images.device))
        return images.split(batch_size), targets.split(batch_size)


class CudaGraphTrainingRun(TrainingRun):
    """Replays its step as a CUDA graph on a stream of its own, so that many small networks fill a GPU."""

    EAGER_STEPS = 3
    """Capture needs the optimisers' state and cuDNN's plans to exist."""

    stream: "torch.cuda.Stream | None" = None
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
            if torch.__version__ < "2.14":  # from then on, a capture finds the generator itself
                self.graph.register_generator_state(self.dropout_rng)
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the step without running it
                super().step(self.static_images, self.static_targets)
        self.static_images.copy_(images)
        self.static_targets.copy_(targets)
        self.graph.replay()

    def release(self) -> None:
        """Left to the garbage collector, a graph could be destroyed during a later capture, and abort it."""
        torch.cuda.synchronize(self.images.device)
        self.graph = None
        super().release()


def one_cycle(step: int, steps: int) -> float:
    """The learning rate as a share of its peak: up for 30% of the steps, then down to 0, along cosines."""
    progress = (step + 0.5) / steps
    if progress < WARM_UP_SHARE:
        rising = progress / WARM_UP_SHARE
        return FIRST_RATE + (1 - FIRST_RATE) * math.sin(rising * math.pi / 2) ** 2
    falling = (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
    return math.cos(falling * math.pi / 2) ** 2


def _schedule(recipe: Recipe) -> Tensor:
    """(steps, 3) AdamW's learning rate, Muon's, and the factor by which weight decay multiplies Muon's weights."""
    shares = torch.tensor([one_cycle(step, recipe.steps) for step in range(recipe.steps)], dtype=torch.float64)
    adamw_lr = recipe.lr * shares
    muon_lr = recipe.muon_lr * shares
    muon_decay = 1 - muon_lr * recipe.weight_decay
    return torch.stack([adamw_lr, muon_lr, muon_decay], dim=1).float()


def _seed_dropout(network: nn.Module, rng: torch.Generator) -> None:
    """Replace each `nn.Dropout` by a `SeededDropout`."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Dropout):
                setattr(parent, name, SeededDropout(child.p, rng))


def _as_matrix(weight: Tensor) -> Tensor:
    """A (outputs, rest) view of a layer's weight that shares its memory, also in the channels-last layout."""
    values = weight.detach()
    if not values.is_contiguous():
        values = values.movedim(1, -1)
    return values.view(len(weight), -1)
