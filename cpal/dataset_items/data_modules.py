"""Take a LightningDataModule apart into its Datasets, and the settings that it loads them with."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, RandomSampler, SequentialSampler, Subset, default_collate

from cpal.dataset_items.randomness import fixed_randomness, fresh_copy, is_random
from cpal.errors import require
from cpal.items import Loading
from cpal.progress import warn_once

LOADER_SETTINGS = (
    "batch_size",
    "num_workers",
    "pin_memory",
    "worker_init_fn",
    "prefetch_factor",
    "persistent_workers",
    "multiprocessing_context",
)
LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning")


@dataclass(frozen=True, eq=False)
class DataModuleParts:
    train: Any
    evaluation: Any
    """Its validation Dataset, which shows how items are prepared without augmentation. None if it has none."""
    loading: Loading


def is_data_module(given: Any) -> bool:
    return hasattr(given, "train_dataloader") and hasattr(given, "prepare_data") and not isinstance(given, type)


def overrides(part: Any, method: str) -> bool:
    """Whether a module or a data module has its own version of a method of Lightning's, under either package name."""
    own = getattr(part, method, None)
    defined_in = getattr(own, "__module__", None) or ""
    return own is not None and defined_in.partition(".")[0] not in LIGHTNING_PACKAGES


def parts_of(datamodule: Any) -> DataModuleParts:
    train = _loader(datamodule, "train_dataloader", "fit")
    require(train is not None, f"{type(datamodule).__name__} has no train_dataloader, whose items would be the pool.")
    assert train is not None
    is_plain = isinstance(train.sampler, RandomSampler | SequentialSampler) or hasattr(train.sampler, "indices")
    if not is_plain or train.batch_size is None:
        warn_once("The data module's sampler was made for all its items, so the labelled ones are just shuffled.")
    validation = _loader(datamodule, "val_dataloader", "fit")
    scoring = train if validation is None else validation
    if _collates_at_random(scoring):
        scoring = _loader(datamodule, "test_dataloader", "test") or scoring
    require(
        not _collates_at_random(scoring),
        f"{type(datamodule).__name__}'s collate_fn draws random numbers, but items are scored without augmentation. "
        "Give it a val_dataloader or a test_dataloader that does not.",
    )
    is_shuffled = not isinstance(train.sampler, SequentialSampler) or train.batch_size is None
    loading = Loading(
        training=_settings(train) | {"shuffle": is_shuffled, "drop_last": train.drop_last},
        scoring=_settings(scoring),
        datamodule=datamodule,
    )
    return DataModuleParts(_dataset(train), None if validation is None else _dataset(validation), loading)


def test_dataset_of(datamodule: Any) -> Any:
    """Its test Dataset, or else its validation one, or None."""
    loader = _loader(datamodule, "test_dataloader", "test")
    loader = _loader(datamodule, "val_dataloader", "fit") if loader is None else loader
    return None if loader is None else _dataset(loader)


def _loader(datamodule: Any, hook: str, stage: str) -> DataLoader | None:
    """A data module that is already set up is left so, since a second `setup` might draw another split."""
    if not overrides(datamodule, hook):
        return None
    with fixed_randomness():  # so that a split without a seed is the same in every run and every process
        try:
            loader = getattr(datamodule, hook)()
            is_set_up = loader is not None and getattr(loader, "dataset", ()) is not None
        except Exception:  # whatever its code does without its Datasets
            is_set_up = False
        if not is_set_up:
            datamodule.prepare_data()
            datamodule.setup(stage)
            loader = getattr(datamodule, hook)()
    if isinstance(loader, list | tuple) and (len(loader) <= 1 or hook != "train_dataloader"):
        loader = loader[0] if loader else None
    require(
        loader is None or isinstance(loader, DataLoader),
        f"{type(datamodule).__name__}.{hook} must give one DataLoader, not a {type(loader).__name__}.",
    )
    return loader


def _collates_at_random(loader: DataLoader) -> bool:
    """As CutMix does."""
    if "collate_fn" not in _settings(loader) or not hasattr(loader.dataset, "__len__"):
        return False
    with fixed_randomness():
        items = [loader.dataset[row] for row in range(min(2, len(loader.dataset)))]
    return is_random(lambda: loader.collate_fn(fresh_copy(items)))


def _dataset(loader: DataLoader) -> Any:
    """A sampler such as `SubsetRandomSampler` may hold the loader to a part of its Dataset."""
    indices = getattr(loader.sampler, "indices", None)
    return loader.dataset if indices is None else Subset(loader.dataset, [int(index) for index in indices])


def _settings(loader: DataLoader) -> dict[str, Any]:
    settings = {name: getattr(loader, name) for name in LOADER_SETTINGS if getattr(loader, name) is not None}
    if loader.collate_fn is not default_collate and loader.batch_sampler is not None:
        settings["collate_fn"] = loader.collate_fn
    return settings
