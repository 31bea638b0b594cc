"""A project's `ActiveLearner`, and what it says of the images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cpal.active import ActiveLearner
from cpal.conformal.betting import Floats
from cpal.conformal.ranking import rank_by_confidence
from cpal.errors import require
from cpal.labelling.batches import Guess
from cpal.labelling.checks import Ints
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.learners.graph import GraphLearner
from cpal.numerics.tensors import generator

SUGGESTED_CLASSES = 3
BYTES_PER_FEATURE = 4
TINY = 1e-30


def stored_features(project: Project, items: list[int]) -> NDArray[np.float32]:
    """(len(items), d) the features that `cpal init` stored."""
    unfilled_rows = {item: row for row, item in enumerate(items)}
    with project.transaction(write=False):
        dimensions = project.store.vector_bytes() // BYTES_PER_FEATURE
        features = np.empty((len(items), dimensions), np.float32)
        for item, vector in project.store.vectors():
            if item in unfilled_rows:
                features[unfilled_rows.pop(item)] = np.frombuffer(vector, "<f4")
    require(not unfilled_rows, f"Some images are not embedded yet. Run: {project.command('init')}")
    return features


@dataclass(frozen=True)
class Classifier:
    """An `ActiveLearner` that is taught every label outside the calibration sample, and is asked by item."""

    learner: ActiveLearner
    items: NDArray[np.int64]
    """Sorted: the item of each of the learner's rows."""

    def features(self, project: Project, items: list[int]) -> NDArray[np.float32]:
        """(len(items), d) from memory. Only those of the calibration sample are read from the store."""
        assert self.learner.features is not None
        held = self.learner.features.cpu().numpy()
        wanted = np.array(items, np.int64)
        is_held = np.isin(wanted, self.items)
        features = np.empty((len(items), held.shape[1]), np.float32)
        features[is_held] = held[self._rows(wanted[is_held].tolist())]
        if not is_held.all():
            features[~is_held] = stored_features(project, wanted[~is_held].tolist())
        return features

    def sureness(self, items: Ints, labels: Ints | None = None) -> tuple[Ints, Floats]:
        """A label for each item, and its margin over the best other class, in units of the median margin.

        Args:
            items: (m,)
            labels: (m,) the labels to judge. For 0, and by default, it is the likeliest class.
        """
        rows = self._rows(items)
        (first, second), likeliest = self._top_two
        columns = likeliest[rows]
        if labels is not None:
            columns = np.where(labels > 0, np.searchsorted(self.learner.classes, labels), columns)
        own = np.log(self._probabilities[rows, columns] + TINY)
        best_other = np.where(columns == likeliest[rows], second[rows], first[rows])
        return np.array(self.learner.classes)[columns], (own - best_other) / (np.median(first - second) + TINY)

    def guesses(self, items: Ints, labels: Ints | None = None) -> dict[int, Guess]:
        """The same by item."""
        labels, sureness = self.sureness(items, labels)
        confidences = self._probabilities[self._rows(items), np.searchsorted(self.learner.classes, labels)]
        learnt = len(self.learner.labels)
        columns = zip(items.tolist(), labels.tolist(), confidences.tolist(), sureness.tolist(), strict=True)
        return {item: Guess(label, confidence, sure, learnt) for item, label, confidence, sure in columns}

    @cached_property
    def _probabilities(self) -> Floats:
        """(rows, classes) in the order of the learner's classes."""
        return self.learner.own_prediction().outputs.cpu().numpy()

    @cached_property
    def _top_two(self) -> tuple[Floats, Ints]:
        """The (2, rows) largest log-probabilities, and the column of each row's first."""
        outputs = self.learner.own_prediction().outputs
        largest = outputs.topk(2).values.cpu().numpy()
        return np.log(largest.T + TINY), self._probabilities.argmax(1)

    def rank_by_confidence(self, items: list[int]) -> list[int]:
        """Positions in `items`, from the most confident prediction to the least."""
        prediction = self.learner.own_prediction()
        assert prediction.embeddings is not None
        rows = self._rows(items)
        rng = generator(self.learner.seed, "ties")
        return rank_by_confidence(prediction.outputs[rows], prediction.embeddings[rows], rng).tolist()

    def _rows(self, items: list[int] | Ints) -> NDArray[np.int64]:
        return np.searchsorted(self.items, items)

    def top_classes(self, probabilities: NDArray[np.float64]) -> list[list[int]]:
        """Each item's three likeliest classes, the likeliest first."""
        columns = np.argsort(-probabilities, axis=1, kind="stable")[:, :SUGGESTED_CLASSES]
        return np.array(self.learner.classes)[columns].tolist()

    def query(self, size: int, among: list[int]) -> list[int]:
        """The items to label next."""
        other_rows = np.flatnonzero(~np.isin(self.items, among))
        picked_rows = self.learner.query(size, exclude=other_rows)
        return self.items[picked_rows].tolist()


class Models:
    """A project's latest classifier, kept between calls. Its graph lasts while the items and their features do."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._classifier: Classifier | None = None
        self._features_checksum: tuple[int, ...] | None = None
        self._labels: dict[int, int] = {}

    def classifier(self, state: State) -> Classifier:
        """That of a state's labels. Later calls leave it as it is."""
        items = sorted(state.paths.keys() - set(state.calibration))
        require(items, "Only the calibration sample is left in the image folder. Add images, and run cpal init.")
        # A page starts before any class is named, and the learner wants two. Until they have labels it uses neither.
        classes = list(state.classes.names) if len(state.classes.names) >= 2 else [*state.classes.names, -1, -2]
        labels = state.training
        with self._project.transaction(write=False):  # so that the checksum is that of the features
            checksum = self._project.store.checksums("features")
            kept = self._classifier
            if kept is None or checksum != self._features_checksum or not np.array_equal(kept.items, items):
                kept = self._classifier = None  # frees its memory first
                learner = _new_learner(self._project, items, classes)
            elif classes != kept.learner.classes or labels != self._labels:
                learner = kept.learner.restarted(classes)
            else:
                return kept
        learner.teach(np.searchsorted(items, list(labels)), list(labels.values()))
        self._classifier = Classifier(learner, np.array(items))
        self._features_checksum = checksum
        self._labels = labels
        return self._classifier


def _new_learner(project: Project, items: list[int], classes: list[int]) -> ActiveLearner:
    features = stored_features(project, items)
    graph = GraphLearner(device=project.device, warm_up=False)  # the first batch must not wait for later ones
    return ActiveLearner(features, classes, project.setting("seed"), learner=graph, device=project.device)
