"""One network in training, with its own items, optimisers and randomness."""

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
"""Keeps float16 gradients from vanishing. torch's higher start would cost a short recipe its first steps."""


class SeededDropout(nn.Module):
    """Dropout from a network's own generator; torch's shared one would tie it to its neighbours."""

    def __init__(self, p: float, rng: torch.Generator) -> None:
        super().__init__()
        self.p, self.rng = p, rng

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * (torch.rand(x.shape, generator=self.rng, device=x.device) >= self.p) / (1 - self.p)


class Trainee:
    """Everything stays on the images' device, and a step never waits for that device."""

    def __init__(
        self, network: nn.Module, images: Tensor, targets: Tensor, recipe: Recipe, seed: int, dtype: torch.dtype
    ) -> None:
        self.network, self.images, self.targets = network, images, targets
        self.recipe = recipe
        self.dtype = dtype
        self.scaler = torch.amp.GradScaler(images.device.type, LOSS_SCALE, enabled=dtype == torch.float16)
        self.rng = generator(seed, "batches", images.device)
        self.dropout_rng = generator(seed, "dropout", images.device)
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Dropout):
                    setattr(parent, name, SeededDropout(child.p, self.dropout_rng))

        weights = [weight for weight in network.parameters() if weight.ndim > 1 and weight.requires_grad]
        self.inner = weights[1:-1] if recipe.muon_lr else []
        others = [each for each in network.parameters() if not any(each is weight for weight in self.inner)]
        # A CUDA graph freezes Python numbers, so the rates that change from step to step live in a tensor.
        self.schedule = _schedule(recipe).to(images.device)
        self.rates = self.schedule[0].clone()
        self.adamw = torch.optim.AdamW(
            others, self.rates[0], weight_decay=recipe.weight_decay, fused=True, capturable=images.is_cuda
        )
        # torch's Muon takes only matrices and a Python rate, so it steps scratch matrices at the rate 1.
        self.moves = [torch.zeros_like(_as_matrix(weight)) for weight in self.inner]
        self.muon = torch.optim.Muon(self.moves, lr=1.0, weight_decay=0.0, momentum=0.9) if self.inner else None

    def advance(self, steps: range) -> None:
        for step, images, targets in zip(steps, *self._batches(len(steps)), strict=True):
            self.rates.copy_(self.schedule[step])
            self.step(images, targets)

    def step(self, images: Tensor, targets: Tensor) -> None:
        self.network.zero_grad()
        with autocast(images.device, self.dtype):
            logits = self.network(images)
        loss = functional.cross_entropy(logits.float(), targets, label_smoothing=self.recipe.label_smoothing)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.adamw)
        if self.muon:
            self._step_inner_layers(self.muon)
        self.scaler.update()

    def release(self) -> None:
        """Free all but the weights, at once: a finished Trainer keeps its module until the garbage collector runs."""
        self.network.zero_grad()
        self.adamw.state.clear()
        vars(self).clear()

    def _step_inner_layers(self, muon: torch.optim.Optimizer) -> None:
        for move, weight in zip(self.moves, self.inner, strict=True):
            move.zero_().grad = None if weight.grad is None else _as_matrix(weight.grad)
        if self.scaler.is_enabled():
            # To skip a step that overflowed, the scaler would wait for the device. So those entries are dropped.
            self.scaler.unscale_(muon)
            for gradient in (move.grad for move in self.moves if move.grad is not None):
                gradient.nan_to_num_(0, 0, 0)
        muon.step()
        for move, weight in zip(self.moves, self.inner, strict=True):
            _as_matrix(weight).mul_(self.rates[2]).addcmul_(move, self.rates[1])

    def _batches(self, steps: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        n, size = len(self.images), self.recipe.batch_size
        epochs = torch.rand(math.ceil(steps * size / n), n, generator=self.rng, device=self.rng.device)
        rows = epochs.argsort(1).flatten()[: steps * size]
        images = augment(self.images[rows], self.recipe, random_draws(len(rows), self.rng))
        images, targets = cutmix(images, self.targets[rows], self.recipe.cutmix, self.rng)
        return images.contiguous(memory_format=image_layout(images.device)).split(size), targets.split(size)


class GraphedTrainee(Trainee):
    """Replays its step as a CUDA graph on a stream of its own, so that many small networks fill a GPU."""

    EAGER_STEPS = 3
    """Capture needs the optimisers' state and cuDNN's plans to exist."""

    stream: "torch.cuda.Stream | None" = None
    graph: torch.cuda.CUDAGraph | None = None
    steps_taken = 0

    def advance(self, steps: range) -> None:
        if self.stream is None:
            self.stream = torch.cuda.Stream(self.images.device)
            self.stream.wait_stream(torch.cuda.current_stream(self.images.device))
        with torch.cuda.stream(self.stream):
            super().advance(steps)

    def step(self, images: Tensor, targets: Tensor) -> None:
        self.steps_taken += 1
        if self.steps_taken <= self.EAGER_STEPS:
            super().step(images, targets)
            return
        if self.graph is None:
            self.graph, self.slots = torch.cuda.CUDAGraph(), (images.clone(), targets.clone())
            if torch.__version__ < "2.14":  # from then on, a capture finds the generator itself
                self.graph.register_generator_state(self.dropout_rng)
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the step without running it
                super().step(*self.slots)
        self.slots[0].copy_(images)
        self.slots[1].copy_(targets)
        self.graph.replay()

    def release(self) -> None:
        """Left to the garbage collector, a graph could die during a later capture, and abort it."""
        torch.cuda.synchronize(self.images.device)
        self.graph = None
        super().release()


def one_cycle(step: int, steps: int) -> float:
    """The learning rate's share of its peak: up for 30% of the steps, then down, along cosines."""
    progress = (step + 0.5) / steps
    if progress < 0.3:
        return 0.04 + 0.96 * math.sin(progress / 0.3 * math.pi / 2) ** 2
    return math.cos((progress - 0.3) / 0.7 * math.pi / 2) ** 2


def _schedule(recipe: Recipe) -> Tensor:
    """(steps, 3) AdamW's rate, Muon's rate, and what Muon's decay leaves of a weight."""
    shares = torch.tensor([one_cycle(step, recipe.steps) for step in range(recipe.steps)], dtype=torch.float64)
    muon = recipe.muon_lr * shares
    return torch.stack([recipe.lr * shares, muon, 1 - muon * recipe.weight_decay], dim=1).float()


def _as_matrix(weight: Tensor) -> Tensor:
    """A view of a kernel's own memory, in either layout."""
    kernel = weight.detach()
    return (kernel if kernel.is_contiguous() else kernel.movedim(1, -1)).view(len(weight), -1)
