"""Run one job from its plan to its files."""

import logging
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from cpal.errors import InputError
from cpal.experiment.drawing import save_figure
from cpal.experiment.folder import CURVES_FILE, LOGS, METRICS_FILE, RunFolder
from cpal.experiment.guarantee import model_caveat
from cpal.experiment.layout import WIDE
from cpal.experiment.plan import Plan
from cpal.experiment.protocols import CurvePoint, is_final, run_protocol
from cpal.experiment.report.figures import curves_of
from cpal.experiment.report.study import Study
from cpal.experiment.report.titles import name_of
from cpal.experiment.results import check_diagnostic_names, result_row, write_results
from cpal.experiment.scoring import Measures, measure
from cpal.experiment.splits import Split
from cpal.experiment.stored_picks import StoredPicks
from cpal.experiment.summary import closing_table
from cpal.experiment.tables import RESULT_COLUMNS, arm_names
from cpal.experiment.tracking.streams import streams_of, write_streams
from cpal.experiment.tracking.tracker import Tracker
from cpal.experiment.tracking.wandb_sink import WandbSink
from cpal.experiment.trained_models import ModelResult, TrainedModels
from cpal.interfaces import with_defaults
from cpal.learners.base import Learner
from cpal.saved.input_format import InputFormat
from cpal.saved.predictor import Predictor
from cpal.store import user_cache

log = logging.getLogger(__name__)


def run_job(plan: Plan, path: Path, sweep: Path | None = None) -> pd.DataFrame:
    """Run, or go on with, the job in a folder, which may be part of a sweep's. Returns its `results.csv`."""
    folder = RunFolder(path, plan)
    sizes = plan.sizes
    device = plan.device.type.upper().replace("CUDA", "GPU")
    log.info(
        f"{plan.title} on the {device}: {sizes.initial} initial, "
        f"{sizes.calibration + sizes.holdout} calibration, {sizes.pool} pool and {sizes.test} test items."
    )
    streams = streams_of(plan)
    wandb = WandbSink(folder, streams, sweep)
    try:
        if files := folder.finished_files():
            log.info("This job has already finished; showing its results.")
        else:
            _compute(plan, folder, Tracker(folder, streams, wandb))
            write_streams(streams, path / METRICS_FILE)
            files = folder.finish()
        results = files.tables["results.csv"]
        study = Study.of_job(name_of(folder.manifest), folder.manifest, results)
        if not (path / CURVES_FILE).exists():
            save_figure(curves_of(study)(WIDE), path / CURVES_FILE)
        print(f"\n{closing_table(study)}\nSaved in {path}", flush=True)
        wandb.finish(files.tables["picks.csv"])
    finally:
        wandb.abandon()
    return results[RESULT_COLUMNS]


def objective(results: pd.DataFrame) -> float:
    """For a sweeper to maximise: the main strategy's validation accuracy, over seeds and budgets."""
    arms = arm_names(results)
    is_counted = (arms == arms.iloc[0]) & (results["acquired"] > 0)
    return float(results["validation_accuracy"][is_counted].mean())


def _compute(plan: Plan, folder: RunFolder, tracker: Tracker) -> None:
    models = TrainedModels(plan, folder.fits, user_cache(), folder.path / LOGS)
    picks = StoredPicks(user_cache())
    measured: dict[CurvePoint, Measures] = {}
    with tracker.running():
        for points, result in run_protocol(plan, models, picks, tracker):
            first = points[0]
            measures = measure(plan, first.split, result.table, first.arm.trains_on_all_labels)
            for point in points:
                check_diagnostic_names(point)  # now, and not after all the training
                measured[point] = measures
                if is_final(plan, point):
                    _save_model(plan, point.split, result, folder.path / "model.pt")
            tracker.add(points, [result_row(plan, point, measures) for point in points], result)
    for what, origins in {"Models": models.origins, "Batches": picks.origins}.items():
        log.info(f"{what}: " + ", ".join(f"{count} {origin}" for origin, count in origins.items()) + ".")
    write_results(plan, measured, folder.path)


def _save_model(plan: Plan, split: Split, result: ModelResult, path: Path) -> None:
    if plan.extractor and not plan.extractor["kind"]:
        log.info("No model.pt is written: cpal saves only its own kinds of features.")
        return
    assert result.model is not None
    data = plan.data
    image_format = asdict(data.image_format) if data.image_format else None
    takes_own_items = with_defaults(plan.learner, Learner).takes_own_items and not plan.extractor
    predictor = Predictor(
        model=result.model,
        learner=type(plan.learner),
        classes=data.classes,
        input_format=InputFormat.of(data.items, image_format=image_format, takes_own_items=takes_own_items),
        calibration=plan.sets_calibrator(split).for_saved_model(result.table.lookup, split.labels),
        caveat=model_caveat(plan, split),
        reads_lazily=plan.fitter.reads_lazily,
        features=plan.extractor,
        data_name=data.name,
    )
    try:
        predictor.save(path)
    except InputError as error:
        log.info(f"No model.pt is written: {error}")
