"""The batches that a person chooses: `cpal next` without a target, reviews, and `cpal audit`."""

from collections import Counter

import numpy as np

from cpal.errors import require
from cpal.labelling.batches import Drawn, Question, first_questions, save_batch, settling, suggesting
from cpal.labelling.certificates import Target, certified_classes
from cpal.labelling.checks import NO_LABEL, Check, Delivery, deliveries_of
from cpal.labelling.drawing import freeze
from cpal.labelling.modelling import Models
from cpal.labelling.progress import standings
from cpal.labelling.project import Project
from cpal.labelling.readiness import has_settled
from cpal.labelling.routes import never_shown
from cpal.labelling.state import Batch, State
from cpal.labelling.store import DrawRow

NOTHING_LEFT = "Every image has been asked about. Write the labels with cpal export."


def next_batch(project: Project, models: Models, size: int, new: bool = False) -> Drawn:
    """The open batch or a new one."""
    state = State.of(project)
    if state.open_batch and not new:
        return Drawn(state.open_batch, is_new=False)
    if first := first_questions(project, state, size):
        return save_batch(project, state, *first)
    pool = state.pool
    require(pool, NOTHING_LEFT)
    classifier = models.classifier(state)
    picks = classifier.query(size, pool)
    if not state.has_two_classes:
        return save_batch(project, state, "query", map(Question, picks))
    questions = suggesting(classifier.guesses(np.array(picks)))
    is_settled = has_settled(project, state, classifier)
    with project.transaction():
        project.set(model_has_settled=is_settled)  # for the advice of a status, which trains none
        return save_batch(project, state, "query", questions)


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
    return save_batch(project, state, kind, map(Question if kind == "skipped" else settling, least_shown[:size]))


def audit_batch(project: Project, models: Models, size: int) -> Drawn:
    """The unfinished audit or a new one, of the delivery with the most images that lack a label.

    The model's predictions are frozen before the sample is drawn, so that they cannot depend on it.
    """
    state = State.of(project)
    if unfinished := _unfinished_audit(deliveries_of(project)):
        return Drawn(Batch.read(project, unfinished.batch), is_new=False)
    target = Target.of(project)
    found = standings(project, target)
    delivery = max(found, key=lambda each: (len(each.unfinished), len(each.delivery.open_items))).delivery
    items = np.setdiff1d(delivery.open_items, state.calibration)
    items = items[never_shown(project, items)]
    require(len(items), NOTHING_LEFT)
    require(
        state.has_two_classes, f"An audit needs a model, and so labels of two classes. Run: {project.command('next')}"
    )
    classifier = models.classifier(state)
    certified = certified_classes(project, target)
    ranked = items[classifier.rank_by_confidence(items.tolist())]
    # With what is certified first, and as it is, an audit that labels more takes nothing away.
    ranked = ranked[np.argsort(certified[ranked] == NO_LABEL, kind="stable")]
    labels, sureness = classifier.sureness(ranked, certified[ranked])
    with project.transaction():
        # Answers may have come while the model trained, and only unanswered items may be drawn.
        delivery = deliveries_of(project)[delivery.number - 1]
        rng = np.random.default_rng([project.setting("seed"), len(project.store.checks()) + 1])
        hits = Counter(rng.permutation(items.repeat(delivery.open_files[items]))[:size].tolist())
        sample = np.array(list(hits), np.int64)
        guesses = classifier.guesses(sample, certified[sample])
        drawn = save_batch(project, state, "audit", [Question(item, guess) for item, guess in guesses.items()])
        if drawn.is_new:
            check = freeze(project, delivery, "audit", drawn.batch, ranked, labels, sureness)
            project.store.add_draws(check.number, [DrawRow(item, count) for item, count in hits.items()])
    return drawn


def _unfinished_audit(deliveries: list[Delivery]) -> Check | None:
    """Only a delivery's latest check, and with today's classes: any other is no longer worth answering."""
    for delivery in deliveries[:-1]:
        check = delivery.checks[-1]
        if check.is_audit and not delivery.is_finished(check) and not check.new_classes:
            return check
    return None
