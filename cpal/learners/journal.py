"""What a network logs while it trains. It goes through a file, since a Trainer may train in other processes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

Row = dict[str, float]
STEP = "train/step"


class Journal:
    """The metrics of one fit. A job shows them in the terminal, and passes them on to W&B and to its loggers.

    Args:
        path: a file of JSON lines. If a killed fit has left one, the steps that it holds are not written again.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     journal = Journal(Path(folder) / "fit.jsonl")
        ...     journal.write({"loss": 0.5}, step=10)
        ...     journal.read()
        [{'train/step': 10, 'train/loss': 0.5}]
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.step = 0
        """How many steps the fit has taken."""
        self.wandb_run: Any = None
        """For `logger=wandb`, the W&B run that the fit belongs to."""
        self._rows: list[Row] = []
        self._bytes_read = 0
        self._steps_before = max((row[STEP] for row in self.read()), default=-1)
        self._written_at: dict[str, int] = {}

    def write(self, metrics: Mapping[str, float], step: int | None = None, section: str = "train") -> None:
        """Add some metrics. Each counts once for a step.

        Args:
            metrics: numbers by name. Dashboards and the terminal look for "loss" and "lr".
            step: how many steps the fit has taken; by default as many as before.
            section: goes before each name.
        """
        self.step = self.step if step is None else step
        row = {f"{section}/{name}": float(value) for name, value in metrics.items()}
        row = {name: value for name, value in row.items() if self._written_at.get(name) != self.step}
        if not row or self.step <= self._steps_before:
            return
        self._written_at |= dict.fromkeys(row, self.step)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            file.write(json.dumps({STEP: self.step} | row) + "\n")

    def read(self) -> list[Row]:
        """All rows so far, whichever process wrote them."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._bytes_read += len(line) + 1
                with suppress(ValueError):  # a full disk has cut it off
                    self._rows.append(json.loads(line))
        return self._rows
