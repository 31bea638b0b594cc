"""Anyone's LightningModule as a learner. Lightning itself is imported late, since that takes seconds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from cpal.dataset_items.data_modules import overrides, parts_of
from cpal.dataset_items.randomness import Unaugmented, fixed_randomness
from cpal.errors import require
from cpal.fields import Fields
from cpal.items import Items, Loading, as_items
from cpal.learners.base import Fit, Inputs, Learner, LoadContext, Weights
from cpal.learners.built_in_modules import built_in_factory, describe_module
from cpal.learners.examples import ItemForm
from cpal.learners.factories import call_asking, module_arguments, with_settings
from cpal.learners.lightning_model import LightningModel
from cpal.learners.loaders import Loaders
from cpal.learners.rebuilt import Probe, require_same_network
from cpal.learners.transforms import scoring_transform
from cpal.numerics.devices import check_device, resolve_device
from cpal.numerics.modes import callers_precision, default_modes
from cpal.store import Record


@dataclass(frozen=True)
class LightningLearner(Learner):
    """Trains your own LightningModule with your own Trainer: a fresh one of each for every fit.

    A fit is `seed_everything(seed)`, the two factories, and `trainer.fit` on a shuffled loader of the labelled items
    in the order of their ids. If a `ModelCheckpoint` monitors a metric, the model gets its best weights.

    Args:
        module: its class, or any function that makes one. It needs `forward`, which gives logits, `training_step` and
            `configure_optimizers`. A parameter without a default may be `num_classes`, or `shape` for an item's. An
            instance is copied for each fit.
        trainer: a function that makes a `Trainer` and its callbacks. It may take `fit`, `module` and `device`.
        train_transform: takes one item's input, and is drawn anew in each epoch. Images that cpal holds or reads
            come as floats in [0, 1], and a Dataset's inputs as they are.
        eval_transform: the same for validation and scoring. By default `train_transform` without its random steps.
        batch_size: by default the data module's, or the module's `batch_size`, or 64.
        num_workers: processes that load batches. By default the data module's, or none.
        warm_start: whether a round starts from the last one's weights, with a fresh optimiser.
        checkpoint_dir: where a fit saves itself as it goes, so that it resumes if it is killed. A job has its own.
        logits: `(module, batch) -> (n, classes)`, if `forward` on the batch's inputs does not give them.
        embeddings: `(module, batch) -> (n, d)`. By default the module's method `embed`, which is called like
            `forward`, or else the input of its last linear layer.
        device: is offered to `trainer`. A model predicts where its Trainer has trained it.

    Example:
        >>> import cpal, lightning
        >>> class Linear(lightning.LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.layer = nn.Linear(2, 2)
        ...     def forward(self, x):
        ...         return self.layer(x)
        ...     def training_step(self, batch):
        ...         return nn.functional.cross_entropy(self(batch[0]), batch[1])
        ...     def configure_optimizers(self):
        ...         return torch.optim.SGD(self.parameters(), lr=1.0)
        >>> learner = LightningLearner(Linear, lambda: lightning.Trainer(max_epochs=9, barebones=True))
        >>> active = cpal.ActiveLearner(torch.eye(2), classes=2, learner=learner)
        >>> active.teach([0, 1], [1, 0])
        >>> active.model().module(torch.eye(2)).argmax(1).tolist()
        [1, 0]
    """

    module: Callable[..., Any]
    trainer: Callable[..., Any]
    _: KW_ONLY
    train_transform: Callable[[Any], Any] | None = None
    eval_transform: Callable[[Any], Any] | None = None
    batch_size: int | None = None
    num_workers: int | None = None
    warm_start: bool = False
    checkpoint_dir: str | Path | None = None
    logits: Callable[[Any, Any], torch.Tensor] | None = None
    embeddings: Callable[[Any, Any], torch.Tensor] | None = None
    device: str = "auto"
    reads_lazily = True
    needs_float64 = False
    takes_own_items = True
    uses_held_out = True

    def __post_init__(self) -> None:
        check_device(self.device)
        require(callable(self.module), "module must be a LightningModule's class, or a function that makes one.")
        require(callable(self.trainer), "Each fit needs a fresh Trainer. Pass trainer=lambda: Trainer(...).")
        require(self.batch_size is None or self.batch_size > 0, f"batch_size must be above 0, got {self.batch_size}.")
        require((self.num_workers or 0) >= 0, f"num_workers must be 0 or more, got {self.num_workers}.")

    def check(self, inputs: Inputs) -> None:
        self._loaders(as_items(inputs), classes=2)

    @default_modes
    def fit(self, inputs: Inputs, classes: int, fits: Sequence[Fit]) -> Iterator[LightningModel]:
        items = as_items(inputs)
        loaders = self._loaders(items, classes)
        for item in items.sample_items():
            (items.fields or Fields()).require_clear_label(item, classes)
        for fit in fits:
            yield self._train(items, loaders, fit)

    @default_modes
    def untrained(self, inputs: Inputs, classes: int, fit: Fit) -> LightningModel:
        """Its embeddings are those of the fresh module, which may be pretrained."""
        items = as_items(inputs)
        with fixed_randomness(fit.seed):
            model = self._without_trainer(tuple(items.shape[1:]), self._loaders(items, classes), items.fields)
        return replace(model, is_trained=False)

    @default_modes
    def with_weights(self, inputs: Inputs, classes: int, weights: Weights) -> LightningModel:
        items = as_items(inputs)
        with fixed_randomness():
            return self._without_trainer(tuple(items.shape[1:]), self._loaders(items, classes), items.fields, weights)

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> LightningModel:
        learner = context.learner
        if not isinstance(learner, LightningLearner):
            factory = context.network or (state["module"] and built_in_factory(state["module"]))
            require(factory, "This model has a module of your own. Pass its class: load_model(path, network=...).")
            learner = cls(factory, _no_trainer)
        given = {"transform": learner.eval_transform or learner.train_transform, "logits": learner.logits}
        for name, function in given.items():
            advice = "Pass the LightningLearner that it was trained with: load_model(path, learner=...)."
            require(function or name not in state["needs"], f"This model has a {name} function of your own. {advice}")
        require(
            context.datamodule is not None or "datamodule" not in state["needs"],
            "This model's batches pass through a data module. Pass it: load_model(path, datamodule=...).",
        )
        learner = replace(learner, module=context.network or learner.module, device=str(context.device))
        loading = Loading() if context.datamodule is None else parts_of(context.datamodule).loading
        transform = learner.eval_transform or (learner.train_transform and Unaugmented(learner.train_transform))
        loaders = Loaders(
            context.classes,
            loading,
            ItemForm(**state["form"]),
            None,
            transform,
            learner.batch_size,
            learner.num_workers,
        )
        with_hparams = replace(learner, module=with_settings(learner.module, state["hparams"]))
        # A class may not take back what it has kept, as when it passes constants to its parent. The probe can tell.
        with suppress(Exception) if state["probe"] else nullcontext():
            return with_hparams._rebuilt(state, context.input_shape, loaders)
        return learner._rebuilt(state, context.input_shape, loaders)

    def _rebuilt(self, state: Record, shape: tuple[int, ...], loaders: Loaders) -> LightningModel:
        with fixed_randomness():
            model = self._without_trainer(shape, loaders, Fields(**state["fields"]), state["weights"])
        require_same_network(state["probe"], model.predict)
        return replace(model, probe=Probe.of_state(state["probe"]))

    def with_factories(self, factories: Mapping[str, Callable[[], Any]]) -> LightningLearner:
        """A module that the learner's own config has built is built again for each fit, under that fit's seed."""
        is_built = isinstance(self.module, nn.Module) and "module" in factories
        return replace(self, module=factories["module"]) if is_built else self

    def _train(self, items: Items, loaders: Loaders, fit: Fit) -> LightningModel:
        from cpal.learners.module_training import as_a_lightning_run, train_module
        from cpal.learners.resuming import fit_digest

        device = resolve_device(self.device, items.in_memory)
        make_module = partial(self._fresh_module, tuple(items.shape[1:]), loaders.classes)
        with as_a_lightning_run(fit.seed, device):
            module = make_module()
            if fit.cache.remember("shares weights", partial(_shares_weights, module, make_module)):
                module = deepcopy(module)
            trainer = call_asking(self.trainer, {"fit": fit, "module": module, "device": device}, "trainer")
            folder = fit.checkpoint_folder
            if folder is None and self.checkpoint_dir is not None:
                folder = Path(self.checkpoint_dir).expanduser() / fit_digest(module, trainer, items, fit, loaders)
            with callers_precision():
                trained = train_module(module, trainer, items, fit, loaders, self._reader(items.fields), folder)
        return LightningModel(
            module.eval(),
            trained.conformal,
            loaders,
            trainer.strategy.root_device,
            is_distributed=trainer.world_size > 1,
            chosen_by_calibration=trained.chosen_by_calibration,
            description=describe_module(module),
            probe=Probe.of(items),
        )

    def _without_trainer(
        self, shape: tuple[int, ...], loaders: Loaders, fields: Fields | None, weights: Weights | None = None
    ) -> LightningModel:
        from cpal.learners.callback import ConformalCallback
        from cpal.learners.lightning_process import build_layers

        module = deepcopy(self._fresh_module(shape, loaders.classes))
        datamodule = loaders.loading.datamodule
        device = resolve_device(self.device)
        lacks_layers = not any(True for _ in module.parameters()) or (weights or {}).keys() - module.state_dict().keys()
        with nullcontext() if lacks_layers else suppress(Exception):  # `setup` may ask about a fit that there is not
            build_layers(module, datamodule, device)
        if weights is not None:
            _load_weights(module, weights)
        conformal = ConformalCallback(datamodule=datamodule)
        conformal.reader = self._reader(fields)
        return LightningModel(module.eval(), conformal, loaders, device, description=describe_module(module))

    def _fresh_module(self, shape: tuple[int, ...], classes: int) -> Any:
        if isinstance(self.module, nn.Module):
            module = deepcopy(self.module).train()
        else:
            module = call_asking(self.module, module_arguments(shape, classes), "module")
        name = type(module).__name__
        require(
            hasattr(module, "training_step"), f"{name} is no LightningModule. For an nn.Module, use learner=module."
        )
        for method in ("training_step", "configure_optimizers"):
            require(overrides(module, method), f"{name} needs a method {method}.")
        return module

    def _loaders(self, items: Items, classes: int) -> Loaders:
        """Raises `InputError` if the items or the transforms cannot be used."""
        require(
            not items.is_random,
            "The Dataset draws random numbers, and cpal cannot find the transform to leave out for scoring. Move the "
            "augmentation to train_transform, or give the same items without it: as data.unaugmented in a job, or "
            "with cpal.data.DatasetItems(dataset, unaugmented=...).",
        )
        form = ItemForm.of(items)
        loaders = Loaders(classes, items.loading, form, batch_size=self.batch_size, num_workers=self.num_workers)
        example = loaders.first_input(items, self.eval_transform or self.train_transform)
        for_scoring = scoring_transform(self.train_transform, self.eval_transform, example)
        return replace(loaders, train_transform=self.train_transform or self.eval_transform, eval_transform=for_scoring)

    def _reader(self, fields: Fields | None) -> Any:
        from cpal.learners.module_outputs import BatchReader

        return BatchReader(self.logits, None, self.embeddings, fields or Fields())


def _no_trainer() -> None:
    raise NotImplementedError("A loaded model only predicts.")


def _shares_weights(module: nn.Module, make_another: Callable[[], nn.Module]) -> bool:
    """A factory may close over a network, which each round would then train further."""
    with fixed_randomness():
        other = make_another()
    return not _storages(module).isdisjoint(_storages(other))


def _storages(module: nn.Module) -> set[int]:
    tensors = [*module.parameters(), *module.buffers()]
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if not is_lazy(tensor) and tensor.numel()}


def _load_weights(module: Any, weights: Weights) -> None:
    dtypes = {
        value.dtype for value in weights.values() if isinstance(value, torch.Tensor) and value.is_floating_point()
    }
    if len(dtypes) == 1:  # as a Trainer with precision="64-true" has left it
        module.to(*dtypes)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        require(False, f"The weights are not those of this {type(module).__name__}. Build it as it was. {cause}")
