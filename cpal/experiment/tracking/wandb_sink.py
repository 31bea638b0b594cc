"""A W&B run for each stream. However often a job is started, and whichever jobs share it, no row is logged twice."""

import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.experiment.folder import METRICS_FILE, RunFolder
from cpal.experiment.tracking.claims import Claims
from cpal.experiment.tracking.rows import LABELS, SECTIONS
from cpal.experiment.tracking.run_config import arm_name, curve_key, run_config
from cpal.experiment.tracking.streams import MOST_LIVE, Stream, read_streams
from cpal.experiment.wandb_runs import LONGEST_NAME, effective_mode, encodable, import_wandb, open_run
from cpal.learners.journal import STEP
from cpal.store import digest

AXES = {**dict.fromkeys(SECTIONS, LABELS), "train": STEP, "module": STEP}
"""Each section's x axis."""


class WandbSink:
    """The runs that a job still has to log.

    Args:
        folder: the job's. Its manifest lists the runs that are complete.
        streams: all of the job's.
        sweep: the sweep's folder, if it is part of one.
    """

    def __init__(self, folder: RunFolder, streams: Sequence[Stream], sweep: Path | None) -> None:
        self.folder = folder
        self.streams = streams
        self.settings = folder.plan.settings.wandb
        self.mode = effective_mode(self.settings)
        self.sweep = sweep
        self.claims = Claims(sweep, folder.path) if sweep and self.mode != "disabled" else None
        self.runs: dict[Stream, Any] = {}
        logged = set(folder.manifest["logged"])
        self.owed = [each for each in streams if self.mode != "disabled" and self._destination(each) not in logged]
        self._rows_sent: dict[Stream, int] = {}
        self._had: dict[Stream, dict[str, float]] = {}

    def open(self) -> None:
        """Start the next runs that are owed, and that no other job of the sweep has claimed."""
        unopened = (each for each in self.owed if each not in self.runs and self._claim(each))
        streams = list(islice(unopened, MOST_LIVE - len(self.runs)))
        if streams and self.mode == "offline":
            self._remove_half_written({self._run_id(stream) for stream in streams})
        for stream in streams:
            self.runs[stream] = run = self._start(stream)
            self._rows_sent[stream] = 0
            self._had[stream] = {axis: run.summary.get(axis, -1) for axis in (LABELS, STEP)} if run.resumed else {}

    def send(self) -> None:
        """Log the streams' new rows. A run that goes on online has the first ones."""
        for stream, run in self.runs.items():
            for row in stream.rows[self._rows_sent[stream] :]:
                if not any(row[axis] <= last for axis, last in self._had[stream].items() if axis in row):
                    run.log(dict(row))
            self._rows_sent[stream] = len(stream.rows)

    def finish(self, picks: pd.DataFrame) -> None:
        """Once the job's files are written. `picks` is its `picks.csv`."""
        if any(not stream.rows and self._claim(stream) for stream in self.owed):  # it finished at another time
            read_streams(self.streams, self.folder.path / METRICS_FILE)
        first_picks = picks.query("seed == seed.min() and acquired == acquired.max()")
        self.open()  # a job that had claimed a run may have failed since
        while self.runs:
            self.send()
            for stream, run in self.runs.items():
                if self.folder.plan.settings.seed in stream.seeds:
                    run.summary["picks"] = self._picks_table(first_picks[first_picks["arm"] == stream.arm.label])
                run.finish()
            self.folder.update(logged=[*self.folder.manifest["logged"], *map(self._destination, self.runs)])
            self.owed = [stream for stream in self.owed if stream not in self.runs]
            self.runs = {}
            self.open()

    def abandon(self) -> None:
        """Mark the runs that are still open as failed."""
        for stream, run in self.runs.items():
            run.finish(exit_code=1)
            if self.claims:
                self.claims.release(self._destination(stream))
        self.runs = {}

    def _claim(self, stream: Stream) -> bool:
        return self.claims is None or self.claims.claim(self._destination(stream))

    def _run_id(self, stream: Stream) -> str:
        manifest = self.folder.manifest
        token = self.claims.token if self.claims else manifest["token"]
        place = [self.settings.entity, self.settings.project]
        return digest(token, place, curve_key(manifest, stream.arm.label, stream.seeds), stream.name)[:16]

    def _destination(self, stream: Stream) -> str:
        return f"{self.mode} {self.settings.entity}/{self.settings.project}/{self._run_id(stream)}"

    def _remove_half_written(self, run_ids: set[str]) -> None:
        """An offline run cannot be resumed, so it is written anew. Only a module's pictures cannot be."""
        path = self.folder.path
        runs = path.parent.glob("*/wandb/offline-run-*") if self.sweep else path.glob("wandb/offline-run-*")
        for run in list(runs):
            if run.name.rpartition("-")[2] not in run_ids:
                continue
            if (run / "files" / "media").exists():
                run.rename(self.folder.new_superseded() / run.name)
            else:
                shutil.rmtree(run)

    def _start(self, stream: Stream) -> Any:
        manifest = self.folder.manifest
        config = run_config(manifest, stream.arm.label, stream.seeds)
        if self.sweep:
            config["sweep"] = encodable(self.sweep.name)
        arm = arm_name(manifest, stream.arm.label)
        run = open_run(
            self.settings,
            self.folder.path,
            name=f"{config['study']}, {arm}, {stream.name}",
            group=self.settings.group or config["curve"],
            job_type=arm[: LONGEST_NAME // 2],
            config=config,
            run_id=self._run_id(stream),
        )
        for axis in (LABELS, STEP):
            run.define_metric(axis)
        for section, axis in AXES.items():
            run.define_metric(f"{section}/*", step_metric=axis)
        return run

    def _picks_table(self, picks: pd.DataFrame) -> Any:
        wandb = import_wandb()
        data = self.folder.plan.data
        table = wandb.Table(dataframe=picks[["rank", "id", "label"]])
        if self.settings.images and data.image_format:
            row_of = {encodable(item): row for row, item in enumerate(data.ids)}
            table.add_column("image", [wandb.Image(data.items[row_of[item]]) for item in picks["id"]])
        return table
