"""Run anyone's LightningModule on batches, outside Lightning's loops, for its logits and its embeddings."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from cpal.errors import InputError, require
from cpal.fields import Fields, Key
from cpal.interfaces import parameters_of
from cpal.learners.batch_hooks import prepare_batch, with_a_trainer
from cpal.learners.factories import required_among
from cpal.numerics.memory import GrowingRows
from cpal.numerics.modes import eval_mode, exact_convolutions, full_precision
from cpal.strategies.head import Head

RESHAPING = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "UnsafeView", "ToCopy")
FromBatch = Callable[[Any, Any], Tensor]
"""`(module, batch) -> (n, ...)`"""


@dataclass(frozen=True, eq=False)
class ModuleOutputs:
    """For all items of a loader, on the CPU."""

    logits: Tensor
    """(n, classes) float64."""
    labels: Tensor | None = None
    embeddings: Tensor | None = None
    head: Head | None = None
    """The last linear layer, if it maps those embeddings to those logits."""

    @property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)


@dataclass(frozen=True)
class BatchReader:
    """How to get logits, labels and embeddings from a batch. None stands for the usual way."""

    logits: FromBatch | None = None
    labels: Callable[[Any], Tensor] | None = None
    embeddings: FromBatch | None = None
    fields: Fields = field(default_factory=Fields)

    def run(
        self, module: Any, batches: Iterable[Any], datamodule: Any, labels: bool = False, embeddings: bool = False
    ) -> ModuleOutputs:
        """The caller chooses the module's mode. Batches pass through the transfer hooks first."""
        found = {name: GrowingRows() for name in ("logits", "labels", "embeddings")}
        head = None
        are_fresh = isinstance(batches, DataLoader) and batches.batch_sampler is not None
        with with_a_trainer(module, datamodule), _last_linear(module, enabled=embeddings) as last:
            for number, batch in enumerate(batches):
                batch = prepare_batch(batch, module, datamodule, copy=not are_fresh)
                last.clear()
                logits = self.logits_of(module, batch)
                found["logits"].append(logits)
                if labels:
                    found["labels"].append(self.labels_of(batch))
                if embeddings:
                    head = head if number else _head_of(last, logits)
                    found["embeddings"].append(self._embeddings_of(module, batch, last, logits))
        require(found["logits"], "The loader is empty.")
        joined = {name: rows.joined() for name, rows in found.items() if rows}
        return ModuleOutputs(**joined, head=None if self._own_embeddings(module) else head)

    def logits_of(self, module: Any, batch: Any) -> Tensor:
        """(n, classes) float64 on the CPU, from a batch that the hooks have prepared."""
        logits = self._raw_logits(module, batch).detach().cpu().double()
        if logits.numel() == len(logits):  # a single logit is the second class's, against 0 for the first
            return nn.functional.pad(logits.reshape(-1, 1), (1, 0))
        return logits

    def is_squashed(self, module: Any, batches: Iterable[Any], datamodule: Any) -> bool:
        """Whether a sigmoid or a softmax has made its outputs, as autograd's record of one batch shows."""
        with eval_mode(module), with_a_trainer(module, datamodule), torch.enable_grad():
            operation = self._raw_logits(module, prepare_batch(next(iter(batches)), module, datamodule)).grad_fn
        while operation and operation.name().startswith(RESHAPING):
            operation = operation.next_functions[0][0]
        return operation is not None and operation.name().startswith(("Sigmoid", "Softmax"))

    def _raw_logits(self, module: Any, batch: Any) -> Tensor:
        with full_precision(), exact_convolutions(module.device):
            output = self.logits(module, batch) if self.logits else self.call(module, module.forward, batch)
        logits: Any = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
        require(
            isinstance(logits, Tensor) and logits.ndim > 0 and logits.shape[2:].numel() == 1,
            f"Expected (items, classes) logits, got {getattr(logits, 'shape', type(output).__name__)}. "
            "Pass logits=lambda module, batch: ... to get them.",
        )
        return logits.flatten(1) if logits.ndim > 2 else logits

    def labels_of(self, batch: Any) -> Tensor:
        if self.labels:
            return self.labels(batch).flatten().cpu()
        key = self._label_key(batch)
        require(key is not None, "The batch has no labels that cpal can find. Pass labels=lambda batch: ...")
        labels = torch.as_tensor(batch[key]).cpu()
        is_one_hot = labels.ndim == 2 and labels.shape[1] > 1
        return labels.argmax(1) if is_one_hot else labels.flatten()

    def call(self, function: Any, method: Any, batch: Any) -> Any:
        """Call a function with what the signature of a method asks for: the inputs, or a dict's entries by name."""
        parameters = parameters_of(method)
        required = required_among(parameters)
        if isinstance(batch, Mapping):
            return self._call_with_dict(function, parameters, required, batch)
        if not isinstance(batch, tuple | list):
            return function(batch)
        first = self.fields.input_key if isinstance(self.fields.input_key, int) else 0
        if isinstance(batch[first], Mapping) and len(required) != 1:  # a tokeniser's output, say
            return function(**batch[first])
        count = max(1, len(required), min(len(parameters), int(self._label_key(batch) or 0) - first))
        return function(*batch[first : first + count])

    def _call_with_dict(
        self, function: Any, parameters: Mapping[str, inspect.Parameter], required: list[str], batch: Any
    ) -> Any:
        label_key = self._label_key(batch)
        entries = {key: value for key, value in batch.items() if key != label_key}
        if required == ["batch"]:
            return function(batch)
        named = {key: value for key, value in entries.items() if key in parameters}
        if named and named.keys() >= set(required):
            return function(**named)
        if not required and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return function(**entries)
        require(
            len(required) <= 1,
            f"forward takes {', '.join(required)}, but the batch has the keys {list(batch)}. "
            "Pass logits=lambda module, batch: ...",
        )
        input_key = self.fields.input_key if self.fields.input_key in batch else None
        return function(Fields(input_key, label_key).input_of(entries))

    def _label_key(self, batch: Any) -> Key | None:
        """A collate function may have made a batch of another form than the items'."""
        given = self.fields.label_key
        if isinstance(batch, Mapping):
            try:
                return given if given in batch else Fields().label_key_in(batch)
            except InputError:
                return None
        return given if isinstance(given, int) else Fields().label_key_in(batch)

    def _own_embeddings(self, module: Any) -> bool:
        return self.embeddings is not None or inspect.ismethod(getattr(module, "embed", None))

    def _embeddings_of(self, module: Any, batch: Any, last: dict[str, Any], logits: Tensor) -> Tensor:
        if self._own_embeddings(module):
            with full_precision(), exact_convolutions(module.device):
                own = (
                    self.embeddings(module, batch) if self.embeddings else self.call(module.embed, module.embed, batch)
                )
            return own.flatten(1).float().cpu()
        if not last or len(last["input"]) != len(logits):  # no linear layer sees the items
            return logits.float()
        values = last["input"].float()
        return values.reshape(len(values), -1, values.shape[-1]).mean(1).cpu()  # over tokens, if it has any


@contextmanager
def _last_linear(module: nn.Module, enabled: bool) -> Iterator[dict[str, Any]]:
    """Keeps the linear layer that ran last, with its input and output. The order of definition cannot tell."""
    last: dict[str, Any] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs:
            last.update(layer=layer, input=inputs[0], output=output)

    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)] if enabled else []
    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        yield last
    finally:
        for hook in hooks:
            hook.remove()


def _head_of(last: dict[str, Any], logits: Tensor) -> Head | None:
    if not last or last["output"].shape != logits.shape or not torch.equal(last["output"].cpu().double(), logits):
        return None
    weight = last["layer"].weight.detach().float().cpu()
    bias = last["layer"].bias
    return Head(weight, weight.new_zeros(len(weight)) if bias is None else bias.detach().float().cpu())
