"""LC-RLSDLA: label-consistent dictionary learning by recursive least squares.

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
from cpal.numerics.devices import check_device, float64_device, move_to_device
from cpal.numerics.modes import default_modes
from cpal.numerics.omp import sparse_codes
from cpal.numerics.tensors import generator
from cpal.store import Record

INITIAL_FORGETTING = 0.01
"""Each item first shrinks the weight of all earlier ones by this share. It falls to 0 by the end of training."""


@dataclass(frozen=True, eq=False)
class DictionaryModel(Model):
    """A linear classifier on sparse codes."""

    atoms: Tensor
    """(atoms, d) the dictionary."""
    classifier: Tensor
    """(atoms, classes)"""
    sparsity: int

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        codes = sparse_codes(self.atoms, _signals(inputs.to(self.atoms.device)), self.sparsity)
        return Prediction(codes @ self.classifier, kind="logits")

    def state(self) -> Record:
        return {"fields": dict(vars(self))}


@dataclass(frozen=True)
class LcRlsdla(Learner):
    """Learns a dictionary in which one sparse code gives an item's features, its class's own atoms and its label.

    A learner of the CPAL-LR paper (Matiz and Barner, 2020), reconstructed from LC-KSVD's label-consistent objective
    and the update of RLS-DLA. A linear classifier on the codes gives the logits.

    Args:
        atoms_per_class: the dictionary's size for each class, if that has so many labels.
        sparsity: the most atoms in an item's code.
        consistency: the square root of LC-KSVD's alpha: how strongly a code is drawn to its own class's atoms.
        discrimination: the square root of LC-KSVD's beta: the weight of the labels.
        ridge: the regularisation of the classifier, which is fitted to the final codes.
        epochs: the number of passes over the labelled items.
        block: the number of items in one update; 1 is the original algorithm.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Example:
        >>> features = torch.tensor([[1.0, 0.1], [1.0, 0.0], [0.1, 1.0], [0.0, 1.0]])
        >>> fit = Fit(ids=torch.tensor([0, 2]), labels=torch.tensor([0, 1]), seed=0)
        >>> [model] = LcRlsdla(sparsity=1, device="cpu").fit(features, 2, [fit])
        >>> model.predict(features).outputs.argmax(1).tolist()
        [0, 0, 1, 1]
    """

    atoms_per_class: int = 5
    sparsity: int = 60
    consistency: float = 0.03
    discrimination: float = 0.03
    ridge: float = 0.03
    epochs: int = 3
    block: int = 128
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
        return DictionaryModel(**move_to_device(state["fields"], float64_device(context.device)))

    def _learn(self, signals: Tensor, labels: Tensor, classes: int, rng: torch.Generator) -> DictionaryModel:
        # The first atoms are a few random items of each class.
        order = torch.randperm(len(labels), generator=rng).to(labels.device)
        seeds = torch.cat([order[labels[order] == label][: self.atoms_per_class] for label in range(classes)])
        one_hot = functional.one_hot(labels, classes).double()
        is_own_atom = (labels[:, None] == labels[seeds]).double()
        targets = torch.cat([self.consistency * is_own_atom, self.discrimination * one_hot], dim=1)

        # As in LC-KSVD, the targets are appended to the signals, and the atoms learn to rebuild both.
        codes = sparse_codes(signals[seeds], signals, self.sparsity)
        target_atoms = _ridge_regression(codes, targets, ridge=1.0)
        atoms = functional.normalize(torch.cat([signals[seeds], target_atoms], dim=1))
        atoms = self._train_atoms(atoms, torch.cat([signals, targets], dim=1), rng)

        atoms = functional.normalize(atoms[:, : signals.shape[1]])
        classifier = _ridge_regression(sparse_codes(atoms, signals, self.sparsity), one_hot, self.ridge)
        return DictionaryModel(atoms, classifier, self.sparsity)

    def _train_atoms(self, atoms: Tensor, signals: Tensor, rng: torch.Generator) -> Tensor:
        """RLS-DLA: the (atoms, d) dictionary after all epochs over the (n, d) signals."""
        inverse_gram = torch.eye(len(atoms)).to(atoms)
        total = len(signals) * self.epochs
        seen = 0
        for _ in range(self.epochs):
            order = torch.randperm(len(signals), generator=rng).to(signals.device)
            for rows in order.split(self.block):
                forgetting_factor = 1 - INITIAL_FORGETTING * (1 - seen / total) ** 3
                inverse_gram = inverse_gram / forgetting_factor ** len(rows)
                codes = sparse_codes(atoms, signals[rows], self.sparsity)
                atoms, inverse_gram = rls_update(atoms, inverse_gram, signals[rows], codes)
                # Back to unit length. The matrix is rescaled to match, and made symmetric against rounding errors.
                lengths = atoms.norm(dim=1, keepdim=True).clamp(min=1e-12)
                atoms = atoms / lengths
                inverse_gram = (inverse_gram + inverse_gram.T) / (2 * lengths * lengths.T)
                seen += len(rows)
        return atoms


def rls_update(atoms: Tensor, inverse_gram: Tensor, signals: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """One step of recursive least squares, for a block of b items.

    Args:
        atoms: (atoms, d) the least-squares dictionary of the items so far.
        inverse_gram: (atoms, atoms) the inverse of `codes.T @ codes` over those items.
        signals: (b, d)
        codes: (b, atoms)

    Returns:
        The first two, with the block included.
    """
    solved = codes @ inverse_gram
    identity = torch.eye(len(codes), dtype=codes.dtype, device=codes.device)
    gain = torch.linalg.solve(solved @ codes.T + identity, solved).T
    residuals = signals - codes @ atoms
    return atoms + gain @ residuals, inverse_gram - gain @ solved


def _ridge_regression(codes: Tensor, targets: Tensor, ridge: float) -> Tensor:
    gram = codes.T @ codes
    gram.diagonal().add_(ridge)
    return torch.linalg.solve(gram, codes.T @ targets)


def _signals(inputs: Tensor) -> Tensor:
    """(n, d) float64 vectors of unit length."""
    return functional.normalize(as_vectors(inputs).double())
