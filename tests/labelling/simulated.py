"""Projects without image files, a model with fixed predictions, and a person who knows the truth."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from cpal.labelling.batches import Guess
from cpal.labelling.classes import add_classes
from cpal.labelling.finishing import finishing_batch
from cpal.labelling.guarantee import certified_labels
from cpal.labelling.judging import record_and_judge
from cpal.labelling.recording import Answer
from cpal.labelling.store import FileRow


def start(project, classes, seed):
    with project.transaction():
        add_classes(project, [f"class {number}" for number in range(1, classes + 1)])
        project.set(seed=seed)


def set_files(project, copies, features=None):
    """Give the items, from 1 on, so many files each. A file's path starts with its item."""
    store = project.store
    with project.transaction():
        for item in range(store.last_item() + 1, len(copies) + 1):
            store.item_with_pixels(str(item), is_deep=False)
            if features is not None:
                store.add_vector(item, features[item - 1].tobytes())
        counts = enumerate(copies, 1)
        store.replace_files(FileRow(f"{item}/{copy}", "", "", item) for item, count in counts for copy in range(count))


@dataclass
class FrozenModel:
    """Stands in for a project's models and its classifier. Row 0 of its arrays is item 1."""

    labels: np.ndarray
    margins: np.ndarray
    learnt: int = 0

    def classifier(self, state):
        self.learnt = len(state.labels)
        return self

    def sureness(self, items, labels=None):
        own = self.labels[items - 1]
        labels = own if labels is None else np.where(labels > 0, labels, own)
        return labels, np.where(labels == own, 1, -1) * self.margins[items - 1] / np.median(self.margins)

    def guesses(self, items, labels=None):
        columns = zip(items.tolist(), *(each.tolist() for each in self.sureness(items, labels)), strict=True)
        return {item: Guess(label, 0.5, sureness, self.learnt) for item, label, sureness in columns}

    def query(self, size, among):
        return np.array(among)[self.margins[np.array(among) - 1].argsort(kind="stable")[:size]].tolist()

    def rank_by_confidence(self, items):
        return (-self.margins[np.array(items) - 1]).argsort(kind="stable").tolist()


@dataclass
class Person:
    truth: np.ndarray
    slip_rate: float = 0.0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    answers: int = 0
    batches: int = 0

    def says(self, item):
        label = int(self.truth[item - 1])
        if self.rng.random() < self.slip_rate:
            classes = int(self.truth.max())
            return (label + int(self.rng.integers(classes - 1))) % classes + 1
        return label

    def answer(self, project, batch, items=None):
        answers = [Answer(item, self.says(item), batch=batch.number) for item in items or batch.suggestions]
        self.answers += len(answers)
        self.batches += 1
        return record_and_judge(project, answers, resolve=False, source="")

    def finish(self, project, models, target):
        while drawn := finishing_batch(project, models, target, size=None, new=False):
            self.answer(project, drawn.batch)
        return self.export(project, target)

    def export(self, project, target):
        labels, guarantee = certified_labels(project, target)
        wrong = [path for path, label in labels.items() if label != self.truth[int(path.split("/")[0]) - 1]]
        return SimpleNamespace(labels=labels, guarantee=guarantee, wrong=wrong)
