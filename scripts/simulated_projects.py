"""Labelling projects without image files, a model with fixed predictions, and a person who knows the truth.

Row 0 of each array is item 1, and classes are numbered from 1.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpal.labelling.answer import Answer
from cpal.labelling.batches import Guess
from cpal.labelling.certificates import Target
from cpal.labelling.classes import add_classes
from cpal.labelling.finishing import finishing_batch
from cpal.labelling.guarantee import Guarantee, certified_labels
from cpal.labelling.judging import record_and_judge
from cpal.labelling.project import Project, open_project
from cpal.labelling.recording import Recorded
from cpal.labelling.state import Batch, State
from cpal.labelling.store import FileRow


@contextmanager
def new_project(classes: int, seed: int) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder, open_project(Path(folder), create=True) as project:
        with project.transaction():
            add_classes(project, [f"class {number}" for number in range(1, classes + 1)])
            project.set(seed=seed)
        yield project


def set_files(project: Project, copies: Sequence[int] | np.ndarray, features: np.ndarray | None = None) -> None:
    """Give each item so many files, whose paths start with its number."""
    store = project.store
    with project.transaction():
        for item in range(store.last_item() + 1, len(copies) + 1):
            store.item_with_pixels(str(item), is_deep=False)
            if features is not None:
                store.add_vector(item, features[item - 1].tobytes())
        counts = enumerate(map(int, copies), 1)
        store.replace_files(FileRow(f"{item}/{copy}", "", "", item) for item, count in counts for copy in range(count))


@dataclass
class FrozenModel:
    """Stands in for a project's `Models` and its `Classifier`."""

    labels: np.ndarray
    margins: np.ndarray
    learnt: int = 0

    def classifier(self, state: State) -> FrozenModel:
        self.learnt = len(state.labels)
        return self

    def sureness(self, items: np.ndarray, labels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        own = self.labels[items - 1]
        labels = own if labels is None else np.where(labels > 0, labels, own)
        return labels, np.where(labels == own, 1, -1) * self.margins[items - 1] / np.median(np.abs(self.margins))

    def guesses(self, items: np.ndarray, labels: np.ndarray | None = None) -> dict[int, Guess]:
        columns = zip(items.tolist(), *(each.tolist() for each in self.sureness(items, labels)), strict=True)
        return {item: Guess(label, 0.5, sureness, self.learnt) for item, label, sureness in columns}

    def query(self, size: int, among: list[int]) -> list[int]:
        return [among[position] for position in self.rank_by_confidence(among)[::-1][:size]]

    def rank_by_confidence(self, items: list[int]) -> list[int]:
        return (-self.margins[np.array(items) - 1]).argsort(kind="stable").tolist()


class Export(NamedTuple):
    labels: dict[str, int]
    """The model's, by path."""
    wrong: list[str]
    guarantee: Guarantee


@dataclass
class Person:
    truth: np.ndarray
    slip_rate: float = 0.0
    """How often an answer names another class, at random."""
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    ahead: int = 0
    """How many questions early `cpal label` draws a batch; 0 for `cpal next`."""
    answers: int = 0
    batches: int = 0

    def says(self, item: int) -> int:
        label = int(self.truth[item - 1])
        if self.rng.random() < self.slip_rate:
            classes = int(self.truth.max())
            return (label + int(self.rng.integers(classes - 1))) % classes + 1
        return label

    def answer(self, project: Project, batch: Batch) -> Recorded:
        """On the page, its last questions are still open when the next batch is drawn."""
        items = State.of(project).waiting(batch) if self.ahead else list(batch.suggestions)
        items = items[: -self.ahead or None] or items
        answers = [Answer(item, self.says(item), batch=batch.number) for item in items]
        self.answers += len(answers)
        self.batches += 1
        return record_and_judge(project, answers, resolve=False, source="")

    def next_batch(self, project: Project, models: Any, target: Target) -> Batch | None:
        drawn = finishing_batch(project, models, target, size=None, new=False, ahead=self.ahead)
        return drawn.batch if drawn else None

    def finish(self, project: Project, models: Any, target: Target) -> Export:
        while batch := self.next_batch(project, models, target):
            self.answer(project, batch)
        return self.export(project, target)

    def export(self, project: Project, target: Target) -> Export:
        labels, guarantee = certified_labels(project, target)
        wrong = [path for path, label in labels.items() if label != self.truth[int(path.split("/")[0]) - 1]]
        return Export(labels, wrong, guarantee)
