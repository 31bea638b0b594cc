"""`cpal next --max-error`: the batch that brings a folder nearest to done.

A delivery's model learns from its most doubtful images while that pays. Then its labels are frozen, and a running check
asks blind questions until the bound holds. Each batch chooses afresh between going on with that check and learning
towards a new one. No image is asked about more than a few times, so at worst a person labels them all.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cpal.labelling import routes
from cpal.labelling.ballots import error_rates, latest_model, to_ask_again
from cpal.labelling.batches import (
    Drawn,
    Guess,
    Question,
    first_questions,
    save_batch,
    settling,
    suggesting,
    undone_items,
)
from cpal.labelling.certificates import Target, aim_at, certified_classes
from cpal.labelling.checks import Check, Delivery, Ints, deliveries_of
from cpal.labelling.drawing import freeze, next_draws, save_draws
from cpal.labelling.progress import Standing, needed_items, save_forecast, save_purpose, standings, useful_questions
from cpal.labelling.project import Project
from cpal.labelling.readiness import is_exploring, is_untried, should_learn
from cpal.labelling.routes import LARGEST_BATCH, SMALLEST_BATCH, Route
from cpal.labelling.state import State

if TYPE_CHECKING:
    from cpal.labelling.modelling import Classifier, Models

SHORTLIST = 3
"""A learning batch is spread over so many times its size of the most doubtful items."""


def finishing_batch(
    project: Project, models: Models, target: Target, size: int | None, new: bool, ahead: int = 0
) -> Drawn | None:
    """See `Session.finishing_batch`."""
    with project.transaction():
        aim_at(project, target)
        state = State.of(project)
        found = standings(project, target)
        if not len(needed_items(project, found)):
            return None
        pending = [] if new else useful_questions(project, found)
    batch = state.open_batch
    # An audit shows nothing before its end, and an undone answer counts as an error until it is given again.
    must_wait = batch and (batch.kind == "audit" or set(pending) & set(undone_items(project, state)))
    if batch and len(pending) > (0 if must_wait else ahead):
        return Drawn(batch, is_new=False)
    most = size or LARGEST_BATCH
    if first := first_questions(project, state, most, pending):
        return save_batch(project, state, *first, pending)
    if disputed := sorted((state.conflicts & state.paths.keys()) - set(pending)):  # they may hold the bound up
        return save_batch(project, state, "query", map(settling, disputed[:most]), pending)
    for standing in found:
        if len((rest := standing.without(pending)).unfinished):
            drawn = _Round(project, state, models, target, size, rest, pending).batch()
            save_purpose(project, drawn.batch, found)
            return drawn
    return save_batch(project, state, "query", _repeats(project, pending)[:most], pending)


def _repeats(project: Project, pending: list[int]) -> list[Question]:
    ballots = [ballot for ballot in to_ask_again(project) if ballot.question.item not in pending]
    return [Question(ballot.question.item, Guess(ballot.guess, 0, 0, 0), "repeat") for ballot in ballots]


@dataclass(frozen=True)
class _Round:
    """The choice of one batch for one delivery."""

    project: Project
    state: State
    models: Models
    target: Target
    size: int | None
    """How many questions the person wants, if not as many as suit the work."""
    standing: Standing
    pending: list[int]
    """The items that the person is still answering, and that `standing` counts as answered."""

    @property
    def delivery(self) -> Delivery:
        return self.standing.delivery

    @cached_property
    def classifier(self) -> Classifier:
        return self.models.classifier(self.state)

    def batch(self) -> Drawn:
        if not self.state.has_two_classes:
            picks = self.classifier.query(self.size or SMALLEST_BATCH, self.standing.unfinished.tolist())
            return save_batch(self.project, self.state, "query", map(Question, picks), self.pending)
        if self.size == 1 and self.repeats:
            return save_batch(self.project, self.state, "query", self.repeats, self.pending)
        open_items = self.delivery.open_items
        items = open_items[routes.never_shown(self.project, open_items)]
        by_hand = len(self.standing.unfinished)
        if not len(items) or by_hand <= SMALLEST_BATCH:
            return self._hand_over()
        check = self.delivery.running_check
        continued = self._continued(check) if check and not self._has_certified(check) else None
        model = self._present_model(check, continued) if check and continued else latest_model(self.project)
        labels, sureness = self.classifier.sureness(items, certified_classes(self.project, self.target)[items])
        fresh = routes.new_route(self.delivery, self.target, items, error_rates(self.project, model).at(sureness))
        if by_hand < len(open_items) and by_hand <= fresh.answers:
            return self._hand_over()
        if check and continued and not routes.is_clearly_better(fresh, continued):
            return self._draw(continued, check, check.labels_of(continued.items), latest_model(self.project))
        if should_learn(self.project, self.state, fresh, self.target):
            return self._learn(fresh)
        if not fresh.plan.hope:
            return self._hand_over()
        return self._draw(fresh, None, labels, model)

    @cached_property
    def repeats(self) -> list[Question]:
        """Up to half of the batch."""
        return _repeats(self.project, self.pending)[: max(1, (self.size or LARGEST_BATCH) // 2)]

    def _has_certified(self, check: Check) -> bool:
        return self.standing.certificate is not None and self.standing.certificate.check.number == check.number

    def _continued(self, check: Check) -> Route | None:
        """The present model knows better than the frozen one which of the frozen labels are doubtful."""
        among = routes.drawable(self.project, self.delivery, check)
        if not among.any():
            return None
        _, sureness = self.classifier.sureness(check.items[among], check.labels[among])
        return routes.continued_route(self.project, self.delivery, self.target, check, among, sureness)

    def _present_model(self, check: Check, continued: Route) -> int:
        """Its labels, for `error_rates`. Those since the freeze count as far as they may have mended its errors."""
        labels, _ = self.classifier.sureness(continued.items)
        changed = (labels != check.labels_of(continued.items)).sum()
        frozen = latest_model(self.project)
        return round(frozen + min(1, changed / continued.chances.sum()) * max(0, len(self.state.training) - frozen))

    def _hand_over(self) -> Drawn:
        items = self.standing.unfinished
        _, sureness = self.classifier.sureness(items)
        picks = items[sureness.argsort(kind="stable")][: self.size or LARGEST_BATCH]
        return self._save("query", suggesting(self.classifier.guesses(picks)), [], answers_left=len(items))

    def _learn(self, route: Route) -> Drawn:
        labels = len(self.state.training)
        size = self.size or routes.learning_size(route, labels)
        size = size - len(self.repeats) if self.size else size
        candidates = self.delivery.open_items
        probe_count = 0
        if not is_exploring(self.state):
            _, sureness = self.classifier.sureness(candidates)
            candidates = candidates[sureness.argsort(kind="stable")[: SHORTLIST * size]]
            probe_count = routes.probe_count(route, size)
        picks = np.array(self.classifier.query(size - probe_count, candidates.tolist()))
        probes = self._rng().permutation(np.setdiff1d(route.items, picks))[:probe_count]
        blind = [Question(item, guess, "blind") for item, guess in self.classifier.guesses(probes).items()]
        if is_untried(self.project, self.state):
            answers_left = size + routes.faultless_draws(self.delivery, self.target)
        else:
            answers_left = routes.fewest_answers(self.delivery, self.target, route, labels)
        return self._save("query", suggesting(self.classifier.guesses(picks)), blind + self.repeats, answers_left)

    def _draw(self, route: Route, check: Check | None, labels: Ints, model: int) -> Drawn:
        """Go on with a check, or freeze a new one.

        Args:
            route: its plan.
            check: None for a new one.
            labels: its labels of the route's items.
            model: how many labels they count as learnt from.
        """
        project = self.project
        classifier = self.classifier
        most = self.size - len(self.repeats) if self.size else None

        def save(items: Ints, frozen_labels: Ints) -> Drawn:
            guesses = classifier.guesses(items, frozen_labels).items()
            blind = [Question(item, guess._replace(labels=model), "blind") for item, guess in guesses]
            return self._save("check", blind, self.repeats, answers_left=None)

        with project.transaction():
            # Answers may have come while the model trained, and only unanswered items may be drawn.
            delivery = deliveries_of(project)[self.delivery.number - 1].without(self.pending)
            if check and delivery.open_draws(check):  # they count as errors until they are answered
                given_up = check.bets.items[delivery.open_files[check.bets.items] > 0][:most]
                return save(given_up, check.labels_of(given_up))
            draws = next_draws(delivery, self.target, check, route, len(self.repeats), most, self._rng())
            drawn = save(draws.items, labels[np.searchsorted(route.items, draws.items)])
            if drawn.is_new:
                if check is None:
                    _, sureness = classifier.sureness(route.items, labels)
                    check = freeze(project, delivery, "running", drawn.batch, route.items, labels, sureness)
                save_draws(project, delivery, check, route, draws)
        return drawn

    def _save(self, kind: str, questions: list[Question], hidden: list[Question], answers_left: float | None) -> Drawn:
        """The `hidden` ones go to random places among the others, which keep their order."""
        rng = self._rng("places")
        for question in hidden:
            questions.insert(int(rng.integers(len(questions) + 1)), question)
        with self.project.transaction():
            drawn = save_batch(self.project, self.state, kind, questions, self.pending)
            save_forecast(self.project, self.delivery, self.target, answers_left, len(drawn.batch.suggestions))
        return drawn

    def _rng(self, purpose: str = "") -> np.random.Generator:
        batches = self.state.latest_batch.number if self.state.latest_batch else 0
        return np.random.default_rng([self.project.setting("seed"), 0, batches, *purpose.encode()])
