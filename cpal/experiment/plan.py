"""Turn settings into everything that a job needs, refusing bad input before any training."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from cpal.conformal.calibrator import Calibrator
from cpal.conformal.scores import Score
from cpal.data.dataset import Data
from cpal.data.features import FEATURES, fit_features
from cpal.data.torch_data import from_dataset
from cpal.dataset_items.data_modules import is_data_module
from cpal.dataset_items.randomness import fixed_randomness
from cpal.errors import require
from cpal.experiment.arms import Arm, arms_of
from cpal.experiment.lightning_groups import LightningGroups
from cpal.experiment.settings import Settings, TargetConfig
from cpal.experiment.sources import source_digest
from cpal.experiment.splits import Sizes, Split, plan_budgets, plan_sizes
from cpal.experiment.targets import build, checked_config
from cpal.interfaces import with_defaults
from cpal.items import Items, TensorItems
from cpal.learners.base import Learner, learner_device, placed
from cpal.loop import Fitter
from cpal.numerics.devices import check_device, device_setting, fast_dtype, on_device, resolve_device
from cpal.store import Record, code_digest, digest, user_cache
from cpal.strategies.pool import Strategy


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked job."""

    settings: Settings
    data: Data
    extractor: Record | None
    """The feature extractor's kind, settings and fitted tensors. The kind is None for one of the user's own."""
    fitter: Fitter
    """The learner, with what it sees: the data's own inputs, or their features."""
    learner_name: str
    groups: LightningGroups
    arms: list[Arm]
    sizes: Sizes
    budgets: list[int]
    learner_key: str
    """Equal for jobs that train the same learner on the same inputs."""

    @property
    def title(self) -> str:
        return self.settings.split.titled(f"{self.data.name}, {self.learner_name}")

    @property
    def learner(self) -> Learner:
        return self.fitter.learner

    @property
    def device(self) -> torch.device:
        """Where the learner trains."""
        return learner_device(self.learner, device_setting(self.learner))

    @property
    def comparison_key(self) -> str:
        """Equal for jobs whose results may be paired and averaged."""
        conformal = self.settings.conformal.model_dump(exclude={"size", "holdout", "gammas", "epsilons"})
        path = self.budgets if self.settings.protocol == "rounds" else None  # earlier rounds shape later ones
        return digest(self.learner_key, asdict(self.sizes) | self.settings.split.departures, conformal, path)

    def steering_calibrator(self, split: Split) -> Calibrator:
        """Of the calibration items, which strategies see, as in the paper."""
        conformal = self.settings.conformal
        score = Score(conformal.score, conformal.gamma)
        return Calibrator(
            split.calibration,
            conformal.folds,
            steers=True,
            score=score,
            class_conditional=conformal.class_conditional,
            epsilon=conformal.epsilon,
        )

    def sets_calibrator(self, split: Split) -> Calibrator:
        """Behind the sets that are reported and saved: of the holdout if there is one, or else the same."""
        steering = self.steering_calibrator(split)
        return replace(steering, ids=split.holdout, steers=False) if len(split.holdout) else steering


def make_plan(settings: Settings, learner_name: str) -> Plan:
    """The cheapest checks come first."""
    arms = arms_of(settings)
    check_device(settings.device)
    data_node = checked_config(settings.data, "data")
    learner_node = checked_config(settings.learner, "learner")
    features_node = checked_config(settings.features, "features") if settings.features else {}
    groups = LightningGroups.of(settings, learner_node)
    factories = groups.learner_arguments()
    if "trainer" in factories:
        groups.check(resolve_device(settings.device))

    data = _data(data_node)
    sizes = plan_sizes(data, settings)
    budgets = plan_budgets(settings, len(data.classes), sizes.pool)
    batch_sizes = budgets if settings.protocol == "once" else [end - start for start, end in pairwise([0, *budgets])]
    for arm in arms:
        with_defaults(arm.strategy, Strategy).check(max(batch_sizes))

    learner = _learner(learner_node, factories, settings.device)
    items, extractor = _extract(features_node, data, settings.device) if features_node else (data.items, None)
    fitter = Fitter(learner, items, len(data.classes))
    nodes = [features_node, learner_node, *groups.training_nodes]
    if items.is_augmented or items.loading.datamodule is not None:  # the items' content does not show these
        nodes.append(data_node)
    if fitter.uses_held_out:  # a callback may monitor the sets
        nodes.append(settings.conformal.model_dump(include={"score", "gamma", "epsilon", "class_conditional"}))
    key = digest(data.fingerprint, *nodes, source_digest(*nodes))
    return Plan(settings, data, extractor, fitter, learner_name, groups, arms, sizes, budgets, key)


def _data(node: TargetConfig) -> Data:
    with fixed_randomness():  # a Dataset that draws its items, or a split, is the same in every job
        data = build(node, "data")
    if is_data_module(data):
        return from_dataset(data, name=type(data).__name__)
    require(isinstance(data, Data), "data must build a cpal.data.Data. For a torch Dataset, use data=dataset.")
    return data


def _learner(node: TargetConfig, arguments: dict[str, Any], device: str) -> Learner:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # whatever the config draws is the same in every job
        learner = build(node, "learner", arguments)
    require(
        hasattr(learner, "fit"), f"learner: {node['_target_']} has no method fit. A network goes in learner.network."
    )
    factories = {
        name: partial(build, value, f"learner.{name}")
        for name, value in node.items()
        if isinstance(value, dict) and "_target_" in value
    }
    return placed(with_defaults(learner, Learner).with_factories(factories), device)


def _extract(node: TargetConfig, data: Data, device: str) -> tuple[Items, Record]:
    """The data's features, through the cache, and what a saved model needs to make them for new items."""
    extractor = on_device(build(node, "features"), device)

    def compute() -> Record:
        features, fitted = fit_features(extractor, data.items)
        return {"features": features, "fitted": fitted}

    precision = fast_dtype(resolve_device(device_setting(extractor)))
    key = digest("features", data.fingerprint, node, source_digest(node), code_digest(), precision)
    record = user_cache().remember(key, compute, "the features")
    kind, settings = FEATURES.describe(extractor) or (None, {})
    return TensorItems(record["features"]), {"kind": kind, "settings": settings, "fitted": record["fitted"]}
