"""Turn settings into everything that a job needs, refusing bad input before any training."""

from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from cpal.conformal.scores import Score
from cpal.data.dataset import Data
from cpal.data.features import FEATURES
from cpal.errors import require
from cpal.experiment.arms import Arm, arms_of
from cpal.experiment.settings import Node, Settings
from cpal.experiment.sources import source_digest
from cpal.experiment.splits import Sizes, plan_budgets, plan_sizes
from cpal.experiment.targets import build, checked
from cpal.learners.base import Learner
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.pretrained import Timm
from cpal.loop import check_size
from cpal.numerics.devices import check_device, device_setting, fast_dtype, float64_device, on_device, resolve_device
from cpal.store import Record, code_digest, digest, user_cache


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked job."""

    settings: Settings
    data: Data
    inputs: Tensor
    """What the learner sees: the data's own inputs, or their features."""
    features: Record | None
    learner: Learner
    learner_name: str
    arms: list[Arm]
    sizes: Sizes
    budgets: list[int]
    learner_key: str
    """Equal for jobs that train the same learner on the same inputs."""

    @property
    def title(self) -> str:
        return f"{self.data.name}, {self.learner_name}"

    @property
    def device(self) -> torch.device:
        """Where the learner trains."""
        setting = device_setting(self.learner)
        return resolve_device(setting) if isinstance(self.learner, Cnn) else float64_device(setting)

    @property
    def score(self) -> Score:
        return Score(self.settings.conformal.score, self.settings.conformal.gamma)

    @property
    def study(self) -> str:
        """Equal for jobs whose results may be paired and averaged."""
        conformal = self.settings.conformal.model_dump(exclude={"size", "holdout", "gammas", "epsilons"})
        path = self.budgets if self.settings.protocol == "rounds" else None  # earlier rounds shape later ones
        return digest(self.learner_key, asdict(self.sizes), conformal, path)


def make_plan(settings: Settings, learner_name: str) -> Plan:
    """The cheapest checks come first."""
    arms = arms_of(settings)
    check_device(settings.device)
    data_node, learner_node = checked(settings.data, "data"), checked(settings.learner, "learner")
    features_node = checked(settings.features, "features") if settings.features else {}
    data = build(data_node, "data")
    require(isinstance(data, Data), "data must build a cpal.data.Data. For a torch Dataset, use data=dataset.")
    sizes = plan_sizes(data, settings)
    budgets = plan_budgets(settings, len(data.classes), sizes.pool)
    largest = budgets[-1] if settings.protocol == "once" else max(b - a for a, b in pairwise([0, *budgets]))
    for arm in arms:
        check_size(arm.strategy, largest)
    learner = _learner(learner_node, settings.device)
    inputs, features = _extract(features_node, data, settings.device) if features_node else (data.inputs, None)
    if hasattr(learner, "check"):
        learner.check(inputs)
    key = digest(data.fingerprint, features_node, learner_node, source_digest(features_node, learner_node))
    return Plan(settings, data, inputs, features, learner, learner_name, arms, sizes, budgets, key)


def _learner(node: Node, device: str) -> Learner:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # whatever the config draws is the same in every job
        learner = build(node, "learner")
    require(
        hasattr(learner, "fit"), f"learner: {node['_target_']} has no method fit. A network goes in learner.network."
    )
    if isinstance(learner, Cnn) and "network" in node and type(learner.network) not in (LeNet, Timm):
        learner = replace(learner, network=partial(_rebuilt, node["network"]))
    return on_device(learner, device)


def _rebuilt(node: Node, shape: tuple[int, ...], classes: int) -> Any:
    """The user's network, from its config again for each fit, so that each seed draws its own first weights."""
    network = build(node, "learner.network")
    # A function may hand out the same module every time.
    return deepcopy(network) if isinstance(network, nn.Module) else network(shape, classes)


def _extract(node: Node, data: Data, device: str) -> tuple[Tensor, Record]:
    extractor = on_device(build(node, "features"), device)
    precision = fast_dtype(resolve_device(device_setting(extractor)))
    key = digest("features", data.fingerprint, node, source_digest(node), code_digest(), precision)
    record = user_cache().remember(
        key, lambda: dict(zip(("features", "fitted"), extractor.fit(data.inputs), strict=True)), "the features"
    )
    kind = next((name for name, known in FEATURES.items() if type(extractor) is known), None)
    return record["features"], {"kind": kind, "settings": asdict(extractor) if kind else {}, "fitted": record["fitted"]}
