"""Take all arms and trials of a job through their rounds together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from cpal.conformal.calibrator import Calibrator
from cpal.experiment.arms import Arm
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split, draw_split
from cpal.experiment.stored_picks import StoredPicks
from cpal.experiment.trained_models import ModelRequest, ModelResult, TrainedModels
from cpal.interfaces import with_defaults
from cpal.learners.journal import Journal
from cpal.loop import Batch, build_pool
from cpal.numerics.devices import float64_device
from cpal.strategies.pool import Strategy

NO_ROWS = torch.empty(0, dtype=torch.long)


@dataclass(frozen=True, eq=False)
class CurvePoint:
    """One point of a learning curve, and one row of the results: an arm in one trial, after some picks."""

    arm: Arm
    split: Split
    picks: Tensor = NO_ROWS
    """All rows acquired so far, in order."""
    last_batch: Batch | None = None
    last_model: str | None = None
    """The key of the model that chose that batch."""

    @property
    def labelled(self) -> Tensor:
        """The rows that its model trains on."""
        split = self.split
        set_aside = [split.calibration, split.holdout, split.validation] if self.arm.trains_on_all_labels else []
        return torch.cat([split.initial, self.picks, *set_aside])


class Observer(Protocol):
    def expect(self, points: Sequence[CurvePoint], journals: Sequence[Journal]) -> None:
        """A round begins. Each point's model will write to one of the journals, unless it is stored."""

    def chose(self, points: Sequence[CurvePoint]) -> None:
        """The next batches of some points are known."""


def run_protocol(
    plan: Plan, models: TrainedModels, picks: StoredPicks, observer: Observer
) -> Iterator[tuple[list[CurvePoint], ModelResult]]:
    """Each distinct model as it is ready, with the points that share it.

    `protocol=once` chooses every budget from the initial model. `protocol=rounds` retrains after each budget.
    """
    settings = plan.settings
    splits = [draw_split(plan.data, settings.split, plan.sizes, settings.seed + i) for i in range(settings.trials)]
    points = [CurvePoint(arm, split) for split in splits for arm in plan.arms]
    rounds = [plan.budgets] if settings.protocol == "once" else [[budget] for budget in plan.budgets]
    for budgets in [*rounds, []]:  # the last models are only tested
        requests = [_request(plan, point, will_choose=bool(budgets)) for point in points]
        observer.expect(points, [models.journal(request) for request in requests])
        next_points: list[CurvePoint] = []
        for result in models.get(requests):
            sharing = [points[position] for position in result.request_positions]
            yield sharing, result
            if budgets:
                next_points += _acquire(plan, picks, sharing, result, budgets)
                observer.chose(sharing)
        points = sorted(next_points, key=lambda point: len(point.picks))  # so that the curves grow from the left


def is_final(plan: Plan, point: CurvePoint) -> bool:
    """Whether its model is the one to save: the first trial's, of the main strategy, at the last budget."""
    is_main = point.arm is plan.arms[0] and point.split.seed == plan.settings.seed
    return is_main and len(point.picks) == plan.budgets[-1]


def _calibrator(plan: Plan, point: CurvePoint) -> Calibrator:
    return Calibrator(NO_ROWS) if point.arm.trains_on_all_labels else plan.steering_calibrator(point.split)


def _request(plan: Plan, point: CurvePoint, will_choose: bool) -> ModelRequest:
    labelled = point.labelled
    if plan.fitter.uses_held_out:  # even an arm that trains on all labels needs these to stop by
        labelled = labelled[~torch.isin(labelled, point.split.validation)]
    warm_start = plan.fitter.warm_start
    return ModelRequest(
        name=_name(point),
        split=point.split,
        labelled=labelled,
        calibrator=_calibrator(plan, point),
        starts_from=point.last_model if warm_start else None,
        wants_embeddings=will_choose,
        wants_weights=will_choose and (warm_start or with_defaults(point.arm.strategy, Strategy).reads_model),
        wants_state=is_final(plan, point),
    )


def _name(point: CurvePoint) -> str:
    """For its logs, and so fit for a path. A model that several arms share goes by the first."""
    is_initial = not len(point.picks) and not point.arm.trains_on_all_labels
    folder = "initial" if is_initial else point.arm.folder_name
    return f"{folder}/seed-{point.split.seed}/acquired-{len(point.picks)}"


def _acquire(
    plan: Plan, picks: StoredPicks, points: Sequence[CurvePoint], result: ModelResult, budgets: Sequence[int]
) -> Iterator[CurvePoint]:
    """The points that follow some which share one model, and so one pool."""
    table = result.table
    first = points[0]
    split = first.split
    labels = split.labels
    calibrator = _calibrator(plan, first)
    pool = build_pool(
        unlabelled=table.subset(split.pool[~torch.isin(split.pool, first.picks)]),
        labelled=table.subset(first.labelled),
        labelled_labels=labels[first.labelled],
        sample=calibrator.for_strategies(table.lookup, labels),
        device=float64_device(plan.settings.device),
        score=plan.steering_calibrator(split).score,
    )
    sizes = [budget - len(first.picks) for budget in budgets]
    batches = picks.choose(pool, [point.arm.strategy for point in points], sizes, split.seed, result.key)
    for same_budget in zip(*batches, strict=True):
        for point, batch in zip(points, same_budget, strict=True):
            yield replace(point, picks=torch.cat([point.picks, batch.ids]), last_batch=batch, last_model=result.key)
