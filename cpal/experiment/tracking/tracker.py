"""Follow a running job, and pass what it measures on to all that show it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from cpal.experiment.folder import RunFolder
from cpal.experiment.protocols import CurvePoint
from cpal.experiment.tracking.logger_sink import LoggerSink
from cpal.experiment.tracking.rows import round_row
from cpal.experiment.tracking.streams import MOST_LIVE, Stream
from cpal.experiment.tracking.terminal import Terminal
from cpal.experiment.tracking.wandb_sink import WandbSink
from cpal.experiment.trained_models import ModelResult
from cpal.learners.journal import Journal

SECONDS_BETWEEN_LOOKS = 1.0


class Tracker:
    """The job's thread reports each model. A thread of the tracker's own reads the journals while models train.

    Only the job's thread uses Lightning's loggers: they share a file system object with a Trainer's checkpoints.
    """

    def __init__(self, folder: RunFolder, streams: Sequence[Stream], wandb: WandbSink) -> None:
        self.folder = folder
        self.streams = streams
        self._stream_of = {(stream.arm, seed): stream for stream in streams for seed in stream.seeds}
        self.wandb = wandb
        self.loggers: list[LoggerSink] = []
        self.terminal = Terminal(folder.plan)
        self._lock = threading.Lock()
        self._journals: dict[Journal, int] = {}
        """Of the models that are expected, with the number of rows that the terminal has seen."""
        self._failure: Exception | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with_loggers = self.streams if self.folder.plan.groups.loggers else []
        with ExitStack() as stack:
            stack.callback(self.terminal.close)
            stack.push(self._finish_loggers)
            self.wandb.open()
            self.loggers += (LoggerSink(self.folder, stream) for stream in with_loggers[:MOST_LIVE])
            has_ended = threading.Event()
            watcher = threading.Thread(target=self._watch, args=[has_ended], daemon=True)
            watcher.start()
            stack.callback(self._send_to_loggers)
            stack.callback(self._pass_on)  # after a failure too, whose last rows may tell why
            stack.callback(watcher.join)
            stack.callback(has_ended.set)
            yield
        for stream in with_loggers[MOST_LIVE:]:
            sink = LoggerSink(self.folder, stream)
            sink.send()
            sink.finish("success")

    def expect(self, points: Sequence[CurvePoint], journals: Sequence[Journal]) -> None:
        with self._lock:
            self._journals = dict.fromkeys(journals, 0)
            for point, journal in zip(points, journals, strict=True):
                stream = self._stream_of[point.arm, point.split.seed]
                stream.expect(point.split.seed, len(point.picks), journal)
                is_shown = point.split.seed == stream.seeds[0] and self.folder.plan.groups.has_wandb
                if is_shown and journal.wandb_run is None:
                    journal.wandb_run = self.wandb.runs.get(stream)

    def add(self, points: Sequence[CurvePoint], results: Sequence[dict[str, Any]], model: ModelResult) -> None:
        """A model is ready. `results` are the rows of `results.csv` of the points that share it."""
        if self._failure:
            raise self._failure
        with self._lock:
            for point, result in zip(points, results, strict=True):
                stream = self._stream_of[point.arm, point.split.seed]
                stream.add(point.split.seed, len(point.picks), round_row(result), model.training)
                stream.advance()
            self.terminal.add([len(point.picks) for point in points], model.was_trained)
        self._send_to_loggers()

    def chose(self, points: Sequence[CurvePoint]) -> None:
        with self._lock:
            self.terminal.chose(len(points))

    def _watch(self, has_ended: threading.Event) -> None:
        try:
            while not has_ended.wait(SECONDS_BETWEEN_LOOKS):
                self._pass_on()
        except Exception as error:  # such as a full disk, which the job's thread then reports
            self._failure = error

    def _pass_on(self) -> None:
        with self._lock:
            for stream in self.streams:
                stream.advance()
            self._show_loss()
            self.terminal.show()
            self.wandb.send()

    def _send_to_loggers(self) -> None:
        with self._lock:
            for sink in self.loggers:
                sink.send()

    def _show_loss(self) -> None:
        for journal, seen in self._journals.items():
            rows = journal.read()
            self._journals[journal] = len(rows)
            for row in rows[seen:]:
                self.terminal.loss = row.get("train/loss", self.terminal.loss)

    def _finish_loggers(self, error_type: Any, *_: Any) -> None:
        for sink in self.loggers:
            sink.finish("failed" if error_type else "success")
