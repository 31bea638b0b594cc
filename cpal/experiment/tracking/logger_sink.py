"""Give each stream's rows to the job's Lightning loggers, such as CSV and TensorBoard."""

import shutil
from collections.abc import Sequence

from cpal.experiment.folder import LOGS, RunFolder
from cpal.experiment.tracking.rows import LABELS
from cpal.experiment.tracking.run_config import run_config
from cpal.experiment.tracking.streams import Stream
from cpal.learners.journal import STEP

ALL_ROUNDS = "all-rounds"


class LoggerSink:
    """The loggers of one stream. Its folder starts empty, since a job that goes on gives all rows again."""

    def __init__(self, folder: RunFolder, stream: Stream) -> None:
        name = f"{stream.arm.folder_name}/{stream.name.replace(' ', '-')}/{ALL_ROUNDS}"
        path = folder.path / LOGS / name
        shutil.rmtree(path, ignore_errors=True)
        self.stream = stream
        self.loggers: Sequence = folder.plan.groups.make_loggers(name, path)
        self._rows_sent = 0
        for logger in self.loggers:
            logger.log_hyperparams(run_config(folder.manifest, stream.arm.label, stream.seeds))

    def send(self) -> None:
        rows = self.stream.rows[self._rows_sent :]
        self._rows_sent += len(rows)
        for logger in self.loggers if rows else ():
            for row in rows:
                logger.log_metrics(dict(row), step=row[LABELS if LABELS in row else STEP])
            logger.save()

    def finish(self, status: str) -> None:
        for logger in self.loggers:
            logger.finalize(status)
