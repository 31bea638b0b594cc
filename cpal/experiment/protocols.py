"""Advance all runs of a job together: select once for each budget, or in rounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cpal import loop
from cpal.experiment.arms import RANDOM_ALL, Arm
from cpal.experiment.fits import Fitter, Request
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split, draw_split
from cpal.numerics.devices import float64_device
from cpal.store import Record
from cpal.strategies.pool import Pool


@dataclass(frozen=True, eq=False)
class Step:
    """One arm in one trial, after some items have been acquired."""

    arm: Arm
    split: Split
    picks: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    notes: dict[str, float] = field(default_factory=dict)

    @property
    def labelled(self) -> Tensor:
        """The items that its model trains on."""
        spare = (
            [self.split.calibration, self.split.holdout, self.split.validation] if self.arm.name == RANDOM_ALL else []
        )
        return torch.cat([self.split.initial, self.picks, *spare])


def run_protocol(plan: Plan, fitter: Fitter) -> Iterator[tuple[list[Step], loop.Snapshot, Record | None]]:
    """Each distinct model as it is ready: the steps that share it, its snapshot, and the final model's state."""
    settings = plan.settings
    splits = [draw_split(plan.data, plan.sizes, settings.seed + trial) for trial in range(settings.trials)]
    steps = [Step(arm, split) for split in splits for arm in plan.arms]
    stages = [plan.budgets] if settings.protocol == "once" else [[budget] for budget in plan.budgets]
    for budgets in [*stages, []]:
        following: list[Step] = []
        for indices, snapshot, state in fitter.answer([_request(plan, step, bool(budgets)) for step in steps]):
            sharing = [steps[i] for i in indices]
            yield sharing, snapshot, state
            if budgets:
                following += _acquire(plan, sharing, snapshot, budgets)
        steps = following


def is_final(plan: Plan, step: Step) -> bool:
    """Whether its model is the one to save: the first trial's, of the main strategy, at the last budget."""
    return step.arm is plan.arms[0] and step.split.seed == plan.settings.seed and len(step.picks) == plan.budgets[-1]


def _request(plan: Plan, step: Step, will_choose: bool) -> Request:
    wanted = {"embeddings": will_choose, "model": is_final(plan, step)}
    folds = 0 if step.arm.name == RANDOM_ALL else plan.settings.conformal.folds
    return Request(step.split, step.labelled, frozenset(part for part, needed in wanted.items() if needed), folds)


def _acquire(plan: Plan, steps: Sequence[Step], snapshot: loop.Snapshot, budgets: Sequence[int]) -> Iterator[Step]:
    """The steps that follow those which share one model, and so one pool."""
    split, picks = steps[0].split, steps[0].picks
    ids = split.pool[~torch.isin(split.pool, picks)]
    labelled = steps[0].labelled
    labels = plan.data.labels
    device = float64_device(plan.settings.device)
    held_out = snapshot.held_out(split.calibration).to(device), labels[split.calibration].to(device)
    pool = Pool(
        ids.to(device),
        snapshot.outputs(ids).to(device),
        snapshot.features(ids, plan.inputs).to(device),
        snapshot.features(labelled, plan.inputs).to(device),
        calibration=held_out if len(split.calibration) else None,
        score=plan.score,
        cold=not snapshot.folds and len(labels[labelled].unique()) < 2,
        kind=snapshot.prediction.kind,
    )
    for budget in budgets:
        batches = loop.choose(pool, [step.arm.strategy for step in steps], budget - len(picks), split.seed)
        for step, batch in zip(steps, batches, strict=True):
            yield replace(step, picks=torch.cat([step.picks, batch.ids]), notes=batch.notes)
