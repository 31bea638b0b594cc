"""LC-RLSDLA, reconstructed: LC-KSVD's label-consistent objective under the RLS-DLA update.

Items and atoms are rows here, so each formula is the transpose of the published one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require, require_positive
from cpal.items import as_vectors
from cpal.learners.base import Fit, Learner, LoadContext, Model
from cpal.learners.prediction import Prediction
from cpal.numerics.devices import check_device, float64_device, moved
from cpal.numerics.modes import default_modes
from cpal.numerics.omp import sparse_codes
from cpal.numerics.tensors import generator
from cpal.store import Record


@dataclass(frozen=True, eq=False)
class DictionaryModel(Model):
    """A linear classifier on sparse codes."""

    atoms: Tensor
    classifier: Tensor
    sparsity: int

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        codes = sparse_codes(self.atoms, _signals(inputs.to(self.atoms.device)), self.sparsity)
        return Prediction(codes @ self.classifier, kind="logits")

    def state(self) -> Record:
        return {"fields": dict(vars(self))}


@dataclass(frozen=True)
class LcRlsdla(Learner):
    """Learns atoms that rebuild the features, each class's own atoms and the labels from one sparse code."""

    atoms_per_class: int = 5
    sparsity: int = 60
    consistency: float = 0.03
    """The square root of alpha: how strongly an item's code is drawn to its own class's atoms."""
    discrimination: float = 0.03
    """The square root of beta: the weight of the labels."""
    ridge: float = 0.03
    """Of the classifier, which is fitted to the final codes."""
    epochs: int = 3
    block: int = 128
    """Items in one update; 1 is the original algorithm."""
    device: str = "auto"

    def __post_init__(self) -> None:
        require_positive(self, "atoms_per_class", "sparsity", "ridge", "epochs", "block")
        require(min(self.consistency, self.discrimination) >= 0, "consistency and discrimination must be 0 or more.")
        check_device(self.device)

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[DictionaryModel]:
        device = float64_device(self.device, inputs)
        for fit in fits:
            signals = _signals(inputs[fit.ids].to(device))
            yield self._learn(signals, fit.labels.to(device), classes, generator(fit.seed, "dictionary"))

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> DictionaryModel:
        return DictionaryModel(**moved(state["fields"], float64_device(context.device)))

    def _learn(self, signals: Tensor, labels: Tensor, classes: int, rng: torch.Generator) -> DictionaryModel:
        (n, d), order = signals.shape, torch.randperm(len(labels), generator=rng).to(labels.device)
        first = torch.cat([order[labels[order] == label][: self.atoms_per_class] for label in range(classes)])
        one_hot, same_class = (
            functional.one_hot(labels, classes).double(),
            (labels[:, None] == labels[first]).double(),
        )
        targets = torch.cat([self.consistency * same_class, self.discrimination * one_hot], dim=1)
        codes = sparse_codes(signals[first], signals, self.sparsity)
        atoms = functional.normalize(torch.cat([signals[first], _ridge(codes, targets, 1.0)], dim=1))
        stacked, memory = torch.cat([signals, targets], dim=1), torch.eye(len(atoms)).to(atoms)
        seen = 0
        for _ in range(self.epochs):
            for rows in torch.randperm(n, generator=rng).to(labels.device).split(self.block):
                forgetting = 1 - 0.01 * (1 - seen / (n * self.epochs)) ** 3
                codes = sparse_codes(atoms, stacked[rows], self.sparsity)
                atoms, memory = rls_update(atoms, memory / forgetting ** len(rows), stacked[rows], codes)
                lengths = atoms.norm(dim=1, keepdim=True).clamp(min=1e-12)
                atoms, memory = atoms / lengths, (memory + memory.T) / (2 * lengths * lengths.T)
                seen += len(rows)
        atoms = functional.normalize(atoms[:, :d])
        classifier = _ridge(sparse_codes(atoms, signals, self.sparsity), one_hot, self.ridge)
        return DictionaryModel(atoms, classifier, self.sparsity)


def rls_update(atoms: Tensor, memory: Tensor, signals: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """The least-squares atoms after one more block; `memory` is the inverse of the codes' summed products."""
    pulled = codes @ memory
    gain = torch.linalg.solve(
        pulled @ codes.T + torch.eye(len(codes), dtype=codes.dtype, device=codes.device), pulled
    ).T
    return atoms + gain @ (signals - codes @ atoms), memory - gain @ pulled


def _ridge(codes: Tensor, targets: Tensor, ridge: float) -> Tensor:
    gram = codes.T @ codes
    gram.diagonal().add_(ridge)
    return torch.linalg.solve(gram, codes.T @ targets)


def _signals(inputs: Tensor) -> Tensor:
    return functional.normalize(as_vectors(inputs).double())
