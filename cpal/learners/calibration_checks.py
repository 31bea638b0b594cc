"""What in a Trainer or a loader takes the guarantee from a `ConformalCallback`'s sets."""

from collections.abc import Callable, Mapping
from typing import Any

from cpal.dataset_items.dataset import is_map_style
from cpal.dataset_items.randomness import content_digest, fixed_randomness, is_random

SET_METRICS = ("val_coverage", "val_set_size")
CHOSE_THE_MODEL = "It rests on calibration items that also chose the model, through the monitored {}."
STEERED_THE_PICKS = "It rests on calibration items that also steered the picks."
TRAINED_THE_MODEL = "It rests on calibration items that also trained the model."
AUGMENTED = "It rests on calibration items that were augmented at random, which new items are not."


def monitored_names(trainer: Any) -> list[str]:
    """The metrics by which checkpoints are kept, training is stopped or a learning rate is lowered."""
    watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]
    names = [getattr(watcher, "monitor", None) for watcher in watchers]
    return [name for name in names if isinstance(name, str)]


def monitored_of_calibration(trainer: Any, get_calibration_loader: Callable[[], Any]) -> list[str]:
    """Those that depend on the calibration items: the sets', and all if they are also the validation items."""
    names = monitored_names(trainer)
    if names and have_same_items(trainer.val_dataloaders, get_calibration_loader):
        return names
    return [name for name in names if name.startswith(SET_METRICS)]


def have_same_items(loaders: Any, get_calibration_loader: Callable[[], Any]) -> bool:
    """For one of a Trainer's loaders, or a list. A data module may make a new Dataset at each call."""
    are_several = isinstance(loaders, list | tuple) and all(hasattr(each, "dataset") for each in loaders)
    with fixed_randomness():
        own = _dataset(get_calibration_loader())
        for dataset in map(_dataset, loaders if are_several else [loaders]):
            are_alike = _can_be_read(dataset) and _can_be_read(own) and len(dataset) == len(own)
            if dataset is own or (are_alike and _ends(dataset) == _ends(own)):
                return True
    return False


def is_augmented(loader: Any) -> bool:
    dataset = getattr(loader, "dataset", None)
    return _can_be_read(dataset) and is_random(lambda: dataset[0], draws=2)  # type: ignore[index]


def _ends(dataset: Any) -> str:
    return content_digest([dataset[0], dataset[len(dataset) - 1]])


def _dataset(loader: Any) -> Any:
    """A sampler may hold a loader to a part of its Dataset, which then says nothing of its items."""
    return loader if hasattr(getattr(loader, "sampler", None), "indices") else getattr(loader, "dataset", loader)


def _can_be_read(dataset: Any) -> bool:
    return is_map_style(dataset) and not isinstance(dataset, Mapping) and len(dataset) > 0
