"""`cpal next` and `cpal audit`: decide which images to ask about."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cpal.errors import require
from cpal.labelling.audits import Audit, batch_to_finish
from cpal.labelling.modelling import Models, likely_share
from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State
from cpal.labelling.status import Outlook

NOTHING_LEFT = "Every image has been asked about. Write the labels with cpal export."


@dataclass(frozen=True)
class Drawn:
    batch: Batch
    is_new: bool
    """False for one that was open already."""


def next_batch(project: Project, models: Models, size: int, new: bool = False) -> Drawn:
    """The open batch or a new one. The calibration sample is asked about first."""
    state = State.of(project)
    audit = Audit.latest(project, state)
    open_batch = batch_to_finish(state, audit)
    if open_batch and not new:
        return Drawn(open_batch, is_new=False)
    if waiting := state.unanswered(state.calibration):
        return _save_batch(project, state, "calibration", dict.fromkeys(waiting[:size]))
    pool = state.pool
    require(pool, NOTHING_LEFT)
    classifier = models.classifier(state)
    picks = classifier.query(size, pool)
    if not state.has_two_classes:
        return _save_batch(project, state, "query", dict.fromkeys(picks))
    probabilities = classifier.probabilities(pool)
    predicted_classes = np.array(classifier.learner.classes)[probabilities.argmax(1)]
    predictions = dict(zip(pool, predicted_classes.tolist(), strict=True))
    share = likely_share(probabilities, _next_attempt(audit))
    with project.transaction():
        _save_outlook(project, state, predictions, share)
        return _save_batch(project, state, "query", {item: predictions[item] for item in picks})


def review_batch(project: Project, kind: str, size: int) -> Drawn:
    """A batch that asks again about the "skipped" items or the "conflicts", those shown least often first."""
    state = State.of(project)
    if kind == "skipped":
        items = state.skipped & state.paths.keys()
        require(items, 'No image is marked "can\'t tell".')
    else:
        items = state.conflicts & state.paths.keys()
        require(items, "There are no conflicts.")
    times_shown = project.store.times_asked()
    least_shown = sorted(items, key=lambda item: (times_shown.get(item, 0), item))
    return _save_batch(project, state, kind, dict.fromkeys(least_shown[:size]))


def audit_batch(project: Project, models: Models, size: int) -> Drawn:
    """The unfinished audit or a new one.

    The model's predictions are frozen before the sample is drawn, so that they cannot depend on it.
    """
    state = State.of(project)
    last = Audit.latest(project, state)
    if last and last.unanswered and not last.stale:
        return Drawn(last.batch, is_new=False)
    pool = state.pool
    require(pool, NOTHING_LEFT)
    classifier = models.classifier(state)
    require(
        state.has_two_classes, f"An audit needs a model, and so labels of two classes. Run: {project.command('next')}"
    )
    attempt = _next_attempt(last)
    top_classes = classifier.top_classes(classifier.probabilities(pool))
    order = classifier.rank_by_confidence(pool)
    frozen = {pool[row]: top_classes[row] for row in order}
    rng = np.random.default_rng([project.setting("seed"), attempt])
    sample = rng.permutation(pool)[:size].tolist()
    with project.transaction():
        drawn = _save_batch(project, state, "audit", dict.fromkeys(sample))
        if drawn.is_new:
            project.store.add_audit(attempt, drawn.batch.number, state.fingerprint(), frozen)
    return drawn


def _next_attempt(last: Audit | None) -> int:
    return last.attempt + 1 if last else 1


def _save_batch(project: Project, state: State, kind: str, suggestions: dict[int, Any]) -> Drawn:
    """Store a batch of these items.

    Training holds no lock, so another command may have drawn one since `state` was read. Then that is returned.
    """
    number_before = state.latest_batch.number if state.latest_batch else None
    with project.transaction():
        latest = Batch.latest(project)
        if latest and latest.number != number_before:
            require(latest.kind == kind, "Another cpal command has just drawn a batch. Run this one again.")
            return Drawn(latest, is_new=False)
        number = project.store.add_batch(kind, suggestions)
    return Drawn(Batch(number, kind, parts=1, suggestions=suggestions), is_new=True)


def _save_outlook(project: Project, state: State, predictions: dict[int, int], share: float) -> None:
    outlook = Outlook.stored(project)
    label_count = len(state.training)
    before = project.store.predictions()
    moved = [state.classes.current(before[item]) != label for item, label in predictions.items() if item in before]
    if not outlook or outlook.labels != label_count or any(moved):
        moved_share = sum(moved) / len(moved) if moved else None
        project.set(outlook=asdict(Outlook(label_count, share, moved_share)))
        project.store.replace_predictions(predictions)
