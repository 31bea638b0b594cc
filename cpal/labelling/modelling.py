"""A project's `ActiveLearner`, and what it says of the images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cpal.active import ActiveLearner
from cpal.conformal.auto_labels import RISK, attempt_share, learn_then_test
from cpal.conformal.ranking import surest_first
from cpal.errors import require
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.numerics.tensors import generator

USUAL_AUDIT = 199
USUAL_ERROR = 0.05


def stored_features(project: Project, items: list[int]) -> NDArray[np.float32]:
    rows = {item: row for row, item in enumerate(items)}
    [(length,)] = project.rows("SELECT length(vector) FROM features LIMIT 1") or [(0,)]
    features = np.empty((len(items), length // 4), np.float32)
    for item, vector in project.db.execute("SELECT item, vector FROM features"):
        if item in rows:
            features[rows.pop(item)] = np.frombuffer(vector, "<f4")
    require(not rows, f"Some images are not embedded yet. Run: {project.command('init')}")
    return features


@dataclass(frozen=True)
class Classifier:
    """Trained on every settled label outside the calibration sample."""

    learner: ActiveLearner
    items: NDArray[np.int64]
    """Sorted: the item of each of the learner's rows."""

    @staticmethod
    def of(project: Project, state: State) -> "Classifier":
        items = sorted(state.paths.keys() - set(state.reserved))
        require(items, "Only the calibration sample is left in the image folder. Add images, and run cpal init.")
        features = stored_features(project, items)
        learner = ActiveLearner(features, list(state.classes.names), project.setting("seed"), device=project.device)
        learner.teach(np.searchsorted(items, list(training := state.training)), list(training.values()))
        return Classifier(learner, np.array(items))

    @property
    def is_ready(self) -> bool:
        """Whether it has seen two classes."""
        return len(set(self.learner.labels.values())) >= 2

    def probabilities(self, items: list[int]) -> NDArray[np.float64]:
        return self.learner.own_prediction().outputs.cpu().numpy()[self._rows(items)]

    def surest_first(self, items: list[int]) -> list[int]:
        """Positions in `items`."""
        seen, rows = self.learner.own_prediction(), self._rows(items)
        assert seen.embeddings is not None
        return surest_first(seen.outputs[rows], seen.embeddings[rows], generator(self.learner.seed, "ties")).tolist()

    def _rows(self, items: list[int]) -> NDArray[np.int64]:
        return np.searchsorted(self.items, items)

    def likeliest(self, probabilities: NDArray[np.float64]) -> list[list[int]]:
        """Each item's three likeliest classes."""
        return np.array(self.learner.classes)[np.argsort(-probabilities, axis=1, kind="stable")[:, :3]].tolist()

    def query(self, size: int, among: list[int]) -> list[int]:
        return self.items[self.learner.query(size, exclude=np.flatnonzero(~np.isin(self.items, among)))].tolist()


def likely_share(probabilities: NDArray[np.float64], attempt: int) -> float:
    """The share that a usual audit would let the model label, if it erred as often as it expects to."""
    rng, n = np.random.default_rng(0), len(probabilities)
    if n <= USUAL_AUDIT:
        return 0.0
    doubt, shares = np.sort(1 - probabilities.max(1)), []
    for _ in range(20):
        audited = rng.permutation(n) < USUAL_AUDIT
        wrong = audited & (rng.random(n) < doubt)
        shares.append(learn_then_test(audited, wrong, ~audited, USUAL_ERROR, RISK * attempt_share(attempt)).sum())
    return float(np.mean(shares) / (n - USUAL_AUDIT))
