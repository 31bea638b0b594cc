"""`cpal next` and `cpal audit`: decide which images to ask about."""

from typing import Any

import numpy as np

from cpal.errors import require
from cpal.labelling.audits import Audit, batch_to_finish
from cpal.labelling.modelling import Classifier, likely_share
from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State

NOTHING_LEFT = "Every image has been asked about. Write the labels with cpal export."


def next_batch(project: Project, size: int, new: bool = False) -> tuple[Batch, bool]:
    """The open batch or a new one, and whether it is new. The calibration sample is asked about first."""
    state = State.of(project)
    audit = Audit.latest(project, state)
    open_batch = batch_to_finish(state, audit)
    if open_batch and not new:
        return open_batch, False
    if waiting := state.unanswered(state.calibration):
        return _save_batch(project, state, "calibration", dict.fromkeys(waiting[:size]))
    pool = state.pool
    require(pool, NOTHING_LEFT)
    classifier = Classifier.of(project, state)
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


def review_batch(project: Project, kind: str, size: int) -> Batch:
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
    batch, _ = _save_batch(project, state, kind, dict.fromkeys(least_shown[:size]))
    return batch


def audit_batch(project: Project, size: int) -> tuple[Batch, bool]:
    """The unfinished audit or a new one, and whether it is new.

    The model's predictions are frozen before the sample is drawn, so that they cannot depend on it.
    """
    state = State.of(project)
    last = Audit.latest(project, state)
    if last and last.unanswered and not last.stale:
        return last.batch, False
    pool = state.pool
    require(pool, NOTHING_LEFT)
    classifier = Classifier.of(project, state)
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
        batch, is_new = _save_batch(project, state, "audit", dict.fromkeys(sample))
        if is_new:
            project.store.add_audit(attempt, batch.number, state.fingerprint(), frozen)
    return batch, is_new


def _next_attempt(last: Audit | None) -> int:
    return last.attempt + 1 if last else 1


def _save_batch(project: Project, state: State, kind: str, suggestions: dict[int, Any]) -> tuple[Batch, bool]:
    """Store a batch of these items, and return it with True.

    Training holds no lock, so another command may have drawn one since `state` was read. That is returned with False.
    """
    number_before = state.latest_batch.number if state.latest_batch else None
    with project.transaction():
        latest = Batch.latest(project)
        if latest and latest.number != number_before:
            require(latest.kind == kind, "Another cpal command has just drawn a batch. Run this one again.")
            return latest, False
        number = project.store.add_batch(kind, suggestions)
    return Batch(number, kind, parts=1, suggestions=suggestions), True


def _save_outlook(project: Project, state: State, predictions: dict[int, int], share: float) -> None:
    """Store what `cpal status` says about the model, since that command trains none.

    The setting "outlook" holds the model's number of "labels", the "share" of the pool that an audit would likely let
    it label, and the share of its predictions that "moved" since the model before.
    """
    outlook = project.setting("outlook")
    label_count = len(state.training)
    before = project.store.predictions()
    moved = [state.classes.current(before[item]) != label for item, label in predictions.items() if item in before]
    if not outlook or outlook["labels"] != label_count or any(moved):
        moved_share = sum(moved) / len(moved) if moved else None
        project.set(outlook={"labels": label_count, "share": share, "moved": moved_share})
        project.store.replace_predictions(predictions)
