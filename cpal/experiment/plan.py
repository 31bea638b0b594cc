"""Turn settings into everything that a job needs, refusing bad input before any training."""

from dataclasses import asdict, dataclass
from itertools import pairwise

import torch
from torch import Tensor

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
from cpal.loop import check_size
from cpal.numerics.devices import resolve_device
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
        return resolve_device(getattr(self.learner, "device", "auto"))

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
    data_node, learner_node = checked(settings.data, "data"), checked(settings.learner, "learner")
    features_node = checked(settings.features, "features") if settings.features else {}
    data = build(data_node, "data")
    require(isinstance(data, Data), "data must build a cpal.data.Data. For a torch Dataset, use data=dataset.")
    sizes = plan_sizes(data, settings)
    budgets = plan_budgets(settings, len(data.classes), sizes.pool)
    largest = budgets[-1] if settings.protocol == "once" else max(b - a for a, b in pairwise([0, *budgets]))
    for arm in arms:
        check_size(arm.strategy, largest)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # a network that the config builds gets the same weights in every job
        learner = build(learner_node, "learner")
    require(hasattr(learner, "fit"), f"learner: {learner_node['_target_']} has no method fit.")
    inputs, features = _extract(features_node, data) if features_node else (data.inputs, None)
    if hasattr(learner, "check"):
        learner.check(inputs)
    key = digest(data.fingerprint, features_node, learner_node, source_digest(features_node, learner_node))
    return Plan(settings, data, inputs, features, learner, learner_name, arms, sizes, budgets, key)


def _extract(node: Node, data: Data) -> tuple[Tensor, Record]:
    extractor = build(node, "features")
    key = digest("features", data.fingerprint, node, source_digest(node), code_digest())
    record = user_cache().remember(
        key, lambda: dict(zip(("features", "fitted"), extractor.fit(data.inputs), strict=True)), "the features"
    )
    kind = next((name for name, known in FEATURES.items() if type(extractor) is known), None)
    return record["features"], {"kind": kind, "settings": asdict(extractor) if kind else {}, "fitted": record["fitted"]}
