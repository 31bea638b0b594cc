"""Run one job from its plan to its files."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.curves import learning_curves
from cpal.experiment.drawing import save_figure
from cpal.experiment.fits import Fitter
from cpal.experiment.folder import RunFolder
from cpal.experiment.guarantee import model_caveat
from cpal.experiment.intervals import Intervals
from cpal.experiment.plan import Plan
from cpal.experiment.protocols import Step, is_final, run_protocol
from cpal.experiment.run_files import write_correct
from cpal.experiment.scoring import accuracies, calibration_of, set_quality, validation_accuracy
from cpal.experiment.summary import closing_table
from cpal.experiment.tables import RESULT_COLUMNS, arm_names, write_csv
from cpal.experiment.tracking import log_to_wandb
from cpal.learners.predictor import save_model
from cpal.loop import Snapshot
from cpal.progress import progress
from cpal.store import Record, user_cache
from cpal.strategies import CpalLr

log = logging.getLogger(__name__)


def run_job(plan: Plan, path: Path, sweep: str | None = None) -> pd.DataFrame:
    """Run, or go on with, the job in a folder. Returns its `results.csv`."""
    folder, sizes = RunFolder(path, plan), plan.sizes
    log.info(
        f"{plan.title} on the {plan.device.type.upper().replace('CUDA', 'GPU')}: {sizes.initial} initial, "
        f"{sizes.calibration + sizes.holdout} calibration, {sizes.pool} pool and {sizes.test} test items."
    )
    if files := folder.finished_files():
        log.info("This job has already finished; showing its results.")
    else:
        _compute(plan, folder)
        files = folder.finish()
    results = files.tables["results.csv"]
    print(f"\n{closing_table(results, folder.manifest)}\nSaved in {path}", flush=True)
    log_to_wandb(plan, folder, files, sweep)
    return results[RESULT_COLUMNS]


def objective(results: pd.DataFrame) -> float:
    """For a sweeper to maximise: the main strategy's validation accuracy, over seeds and budgets."""
    arms = arm_names(results)
    return float(results["validation_accuracy"][(arms == arms.iloc[0]) & (results["acquired"] > 0)].mean())


def _compute(plan: Plan, folder: RunFolder) -> None:
    fitter = Fitter(plan, folder.fits, user_cache())
    scored: list[tuple[Step, dict[str, float], list[dict[str, float]]]] = []
    correct: dict[Step, np.ndarray] = {}
    total = plan.settings.trials * len(plan.arms) * (1 + len(plan.budgets))
    with progress(None, "Training", delay=0, total=total, unit=" results", smoothing=0) as bar:
        for steps, snapshot, state in run_protocol(plan, fitter):
            split = steps[0].split
            outputs = snapshot.outputs(split.test)
            labels = plan.data.labels[split.test]
            accuracy = accuracies(outputs, labels)
            correct |= dict.fromkeys(steps, np.packbits((outputs.argmax(1) == labels).cpu().numpy()))
            sets = []
            if steps[0].arm.name != RANDOM_ALL:  # which has trained on every label, and has none held out
                accuracy["validation_accuracy"] = validation_accuracy(plan, split, snapshot)
                sets = set_quality(plan, split, snapshot)
            scored += [(step, accuracy, sets) for step in steps]
            for step in steps:
                if is_final(plan, step):
                    _save_model(plan, step, snapshot, state, folder.path / "model.pt")
            bar.update(len(steps))
    log.info("Models: " + ", ".join(f"{count} {origin}" for origin, count in fitter.origins.items()) + ".")

    scored.sort(key=lambda entry: (plan.arms.index(entry[0].arm), entry[0].split.seed, len(entry[0].picks)))
    rows = [
        _identity(plan, step) | _details(plan, step) | accuracy | next(iter(sets), {})
        for step, accuracy, sets in scored
    ]
    results = pd.DataFrame(rows, columns=RESULT_COLUMNS).astype({"unweighted": "Int64"})
    if plan.sizes.calibration and (plan.settings.conformal.gammas or plan.settings.conformal.epsilons):
        rows = [_identity(plan, step) | row for step, _, sets in scored if not step.arm.in_grid for row in sets]
        write_csv(pd.DataFrame(rows), folder.path / "sets.csv")
    write_csv(_picks(plan, [step for step, _, _ in scored]), folder.path / "picks.csv")
    if plan.inputs.shape[1:] == (2,):
        write_csv(_points(plan, scored[0][0]), folder.path / "points.csv")
    write_correct([correct[step] for step, _, _ in scored], folder.path)
    curves = learning_curves(results.assign(arm=arm_names(results)), Intervals.of(folder.manifest), plan.title)
    save_figure(curves, folder.path / "learning_curve.png")
    write_csv(results, folder.path / "results.csv")


def _identity(plan: Plan, step: Step) -> dict[str, Any]:
    arm = {"strategy": step.arm.name, "setting": step.arm.setting}
    return {"data": plan.data.name, **arm, "seed": step.split.seed, "acquired": len(step.picks)}


def _details(plan: Plan, step: Step) -> dict[str, Any]:
    labels, strategy = plan.sizes.labelled + len(step.picks), step.arm.strategy
    cell = {"eta_scale": strategy.eta_scale, "lam": strategy.lam} if isinstance(strategy, CpalLr) else {}
    return {"learner": plan.learner_name, "labels": labels, "in_grid": step.arm.in_grid, **cell, **step.notes}


def _picks(plan: Plan, steps: list[Step]) -> pd.DataFrame:
    """Everything acquired by each step, in the order of acquisition."""
    rows = [
        (*identity.values(), rank, plan.data.ids[row], plan.data.classes[label])
        for step in steps
        for identity in [_identity(plan, step)]
        for rank, (row, label) in enumerate(
            zip(step.picks.tolist(), plan.data.labels[step.picks].tolist(), strict=True), 1
        )
    ]
    return pd.DataFrame(rows, columns=[*_identity(plan, steps[0]), "rank", "id", "label"])


def _points(plan: Plan, step: Step) -> pd.DataFrame:
    """The first trial's pool, for drawing picks in the plane."""
    pool, data = step.split.pool, plan.data
    names = {"id": [data.ids[i] for i in pool.tolist()], "label": [data.classes[i] for i in data.labels[pool].tolist()]}
    return pd.DataFrame(plan.inputs[pool].numpy(), columns=["x", "y"]).assign(seed=step.split.seed, **names)


def _save_model(plan: Plan, step: Step, snapshot: Snapshot, state: Record | None, path: Path) -> None:
    if state is None or (plan.features and not plan.features["kind"]):
        log.info("No model.pt is written: cpal saves only its own kinds of learner and features.")
        return
    items = step.split.certifying
    usable = len(items) and not snapshot.folds  # a model that trained on its calibration items has no sets of its own
    calibration = calibration_of(plan, items, snapshot, plan.score) if usable else None
    save_model(path, plan.data, plan.features, state, calibration, model_caveat(plan, step.split))
