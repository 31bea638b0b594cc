"""`cpal next` and `cpal audit`: decide which images to ask about."""

import json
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
    state = State.read(project)
    audit = Audit.latest(project, state)
    if not new and (batch := batch_to_finish(state, audit)):
        return batch, False
    if waiting := state.unanswered(state.reserved):
        return _insert(project, state, "calibration", dict.fromkeys(waiting[:size]))
    require(left := state.left, NOTHING_LEFT)
    classifier = Classifier.of(project, state)
    picks = classifier.query(size, left)
    if not classifier.is_ready:
        return _insert(project, state, "query", dict.fromkeys(picks))
    probabilities = classifier.probabilities(left)
    top = dict(zip(left, np.array(classifier.learner.classes)[probabilities.argmax(1)].tolist(), strict=True))
    share = likely_share(probabilities, audit.attempt + 1 if audit else 1)
    with project.transaction():
        _note_outlook(project, state, top, share)
        return _insert(project, state, "query", {item: top[item] for item in picks})


def review_batch(project: Project, kind: str, size: int) -> Batch:
    """The "skipped" or the "conflicts" again, those shown least often first."""
    state = State.read(project)
    items = (state.skipped if kind == "skipped" else state.conflicts) & state.paths.keys()
    require(items, 'No image is marked "can\'t tell".' if kind == "skipped" else "There are no conflicts.")
    shown = dict(project.rows("SELECT item, count(*) FROM questions GROUP BY item"))
    return _insert(project, state, kind, dict.fromkeys(sorted(items, key=lambda i: (shown.get(i, 0), i))[:size]))[0]


def audit_batch(project: Project, size: int) -> tuple[Batch, bool]:
    """The unfinished audit, or a new one: freeze what the model says, and only then draw the sample."""
    state = State.read(project)
    last = Audit.latest(project, state)
    if last and last.unanswered and not last.stale:
        return last.batch, False
    require(left := state.left, NOTHING_LEFT)
    classifier, attempt = Classifier.of(project, state), last.attempt + 1 if last else 1
    require(
        classifier.is_ready, f"An audit needs a model, and so labels of two classes. Run: {project.command('next')}"
    )
    rng, probabilities = np.random.default_rng([project.setting("seed"), attempt]), classifier.probabilities(left)
    likeliest = classifier.likeliest(probabilities)
    order = classifier.surest_first(left)
    frozen = [(attempt, position, left[row], json.dumps(likeliest[row])) for position, row in enumerate(order)]
    with project.transaction():
        batch, is_new = _insert(project, state, "audit", dict.fromkeys(rng.permutation(left)[:size].tolist()))
        if is_new:
            values = attempt, batch.number, state.fingerprint()
            project.rows("INSERT INTO audits (attempt, batch, state) VALUES (?, ?, ?)", *values)
            project.db.executemany("INSERT INTO frozen VALUES (?, ?, ?, ?)", frozen)
    return batch, is_new


def _insert(project: Project, state: State, kind: str, suggestions: dict[int, Any]) -> tuple[Batch, bool]:
    """Training holds no lock, so another command may have drawn a batch meanwhile."""
    with project.transaction():
        latest = State.read(project).latest
        if latest and latest.number != (state.latest and state.latest.number):
            require(latest.kind == kind, "Another cpal command has just drawn a batch. Run this one again.")
            return latest, False
        [(number,)] = project.rows("INSERT INTO batches (kind, parts) VALUES (?, 1) RETURNING number", kind)
        rows = [(number, position, *question) for position, question in enumerate(suggestions.items())]
        project.db.executemany("INSERT INTO questions VALUES (?, ?, ?, ?)", rows)
    return Batch(number, kind, 1, suggestions), True


def _note_outlook(project: Project, state: State, top: dict[int, int], share: float) -> None:
    """Leave for `status` what only a model can tell."""
    outlook, labels = project.setting("outlook"), len(state.training)
    before = dict(project.rows("SELECT item, class FROM predictions"))
    moved = [state.classes.now[before[item]] != label for item, label in top.items() if item in before]
    if not outlook or outlook["labels"] != labels or any(moved):
        project.set(outlook={"labels": labels, "share": share, "moved": sum(moved) / len(moved) if moved else None})
        project.rows("DELETE FROM predictions")
        project.db.executemany("INSERT INTO predictions VALUES (?, ?)", top.items())
