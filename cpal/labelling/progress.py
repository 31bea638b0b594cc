"""How far a project is from having a label for every image, at some target."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cpal.labelling.ballots import split_ballots, to_ask_again
from cpal.labelling.batches import changed_items, undone_items
from cpal.labelling.certificates import Certificate, Target, best_certificate, bound_so_far
from cpal.labelling.checks import Delivery, Ints, deliveries_of
from cpal.labelling.drawing import least_draws
from cpal.labelling.project import Project
from cpal.labelling.routes import continued_route, drawable, faultless_draws
from cpal.labelling.state import Batch, State


class Estimate(NamedTuple):
    """Of the answers that remain."""

    answers: float
    is_least: bool = False
    """Whether it holds only if all goes well. Until a check has its bound in sight, nothing better is known."""


@dataclass(frozen=True)
class Standing:
    """That of one delivery."""

    delivery: Delivery
    certificate: Certificate | None
    """The best that meets the target, with today's classes."""
    unfinished: Ints
    """The unanswered items that it leaves without a label."""

    def without(self, items: list[int]) -> Standing:
        """As if those had an answer."""
        return Standing(
            self.delivery.without(items), self.certificate, self.unfinished[~np.isin(self.unfinished, items)]
        )


@dataclass(frozen=True)
class Bound:
    """At most so many of so many files are wrong."""

    errors: int
    files: int


@dataclass(frozen=True)
class DeliveryProgress:
    number: int
    files: int
    certified: int
    """How many files have a model label that meets the target."""
    unfinished: int
    """How many images have neither that nor an answer."""
    bound: Bound | None
    """That of the certified files, or else what the running check has shown so far."""
    new_classes: list[str]
    """Those because of which it needs a new check."""
    unconfirmed: int
    """How many answers count against that bound only until they have been asked for again."""
    disputed: int
    """How many do so because they were changed."""
    has_audit: bool


@dataclass(frozen=True)
class Progress:
    target: Target
    deliveries: list[DeliveryProgress]
    is_done: bool
    answers_left: int
    """A rough estimate."""
    is_least: bool
    """See `Estimate`."""
    is_all_by_hand: bool
    """Whether it expects no bound to be reached, though there are enough images for one."""


def standings(project: Project, target: Target) -> list[Standing]:
    state = State.of(project)
    found = []
    for delivery in deliveries_of(project):
        certificate = best_certificate(state, delivery, target, current=True)
        files = certificate.files_without_label(delivery) if certificate else delivery.open_files
        found.append(Standing(delivery, certificate, np.flatnonzero(files)))
    return found


def loose_ends(project: Project) -> list[int]:
    """The items that need a person whatever the checks say."""
    state = State.of(project)
    disputed = sorted(state.conflicts & state.paths.keys())
    first = [*undone_items(project, state), *state.unanswered(state.calibration), *changed_items(project, state)]
    return [*first, *disputed, *split_ballots(project)]


def needed_items(project: Project, found: list[Standing]) -> Ints:
    """Those that keep the folder from being done."""
    return np.concatenate([np.array(loose_ends(project), np.int64), *(standing.unfinished for standing in found)])


def useful_questions(project: Project, found: list[Standing]) -> list[int]:
    """The items that the open batch waits for, unless their answers would no longer bring the end nearer."""
    state = State.of(project)
    batch = state.open_batch
    if not batch:
        return []
    unfinished = [standing.delivery for standing in found if len(standing.unfinished)]
    if batch.kind == "check" and unfinished and not any(delivery.running_check for delivery in unfinished):
        return []  # a new class has ended its check
    waiting = state.waiting(batch)
    if unfinished and project.setting("drawn_for") == _purpose(batch, found):
        return waiting  # it may teach the model, or check it, with images that are certified already
    return waiting if batch.open_repeats or np.isin(waiting, needed_items(project, found)).any() else []


def save_purpose(project: Project, batch: Batch, found: list[Standing]) -> None:
    """Note that the batch was chosen with these certificates in mind."""
    project.set(drawn_for=_purpose(batch, found))


def _purpose(batch: Batch, found: list[Standing]) -> list[list[int]]:
    certificates = [standing.certificate for standing in found if standing.certificate]
    return [[batch.number], *([each.check.number, each.certified] for each in certificates)]


def read_progress(project: Project, target: Target, found: list[Standing]) -> Progress:
    """From the `standings` at that target."""
    state = State.of(project)
    unfinished = [standing for standing in found if len(standing.unfinished)]
    estimates = [_answers_left(project, standing, target) for standing in unfinished]
    expected = sum(estimate.answers for estimate in estimates)
    by_hand = sum(len(standing.unfinished) for standing in unfinished)
    has_room = any(len(each.unfinished) > faultless_draws(each.delivery, target) for each in unfinished)
    others = len(loose_ends(project))
    open_questions = len(useful_questions(project, found))
    return Progress(
        target=target,
        deliveries=[_of_delivery(state, standing, target) for standing in found if standing.delivery.files.any()],
        is_done=not unfinished and not others,
        answers_left=max(round(expected) + others, open_questions),
        is_least=expected < by_hand and any(estimate.is_least for estimate in estimates),
        is_all_by_hand=has_room and bool(expected >= by_hand),
    )


def _of_delivery(state: State, standing: Standing, target: Target) -> DeliveryProgress:
    delivery = standing.delivery
    shown = standing.certificate
    check = delivery.running_check
    if not (shown and shown.labelled) and check and check.draws_in_use:
        shown = bound_so_far(delivery, check, target)
    bound = None
    if shown and shown.labelled and shown.denominator and shown.errors is not None:
        bound = Bound(shown.errors, shown.denominator)
    draws = shown.check.draws if shown else []
    needs_new_check = delivery.checks and len(standing.unfinished)
    new_classes = delivery.checks[-1].new_classes if needs_new_check else []
    return DeliveryProgress(
        number=delivery.number,
        files=int(delivery.files.sum()),
        certified=standing.certificate.labelled if standing.certificate else 0,
        unfinished=len(standing.unfinished),
        bound=bound,
        new_classes=[state.classes.names[class_id] for class_id in new_classes],
        unconfirmed=sum(draw.wrong is None and draw.item in state.answers for draw in draws),
        disputed=sum(draw.disputed and not draw.wrong for draw in draws),
        has_audit=delivery.last_audit is not None,
    )


def _situation(project: Project, delivery: Delivery, target: Target) -> list[float]:
    """What a forecast is for."""
    newest_class = State.of(project).classes.newest
    return [delivery.number, int(delivery.files.sum()), newest_class, target.max_error, target.overall]


def save_forecast(project: Project, delivery: Delivery, target: Target, answers: float | None, batch_size: int) -> None:
    """Keep what only a model can tell, for a status, which trains none. A running check needs no forecast."""
    forecast = {
        "for": _situation(project, delivery, target),
        "answered": len(State.of(project).answers),
        "answers": answers,
        "lasts": 2 * batch_size,
    }
    project.set(forecast=None if answers is None else forecast)


def _answers_left(project: Project, standing: Standing, target: Target) -> Estimate:
    delivery = standing.delivery
    by_hand = len(standing.unfinished)
    if_faultless = min(by_hand, faultless_draws(delivery, target))
    forecast = project.setting("forecast")
    if forecast and forecast["for"] == _situation(project, delivery, target):
        since = len(State.of(project).answers) - forecast["answered"]
        if since <= forecast["lasts"]:
            return Estimate(min(by_hand, max(forecast["answers"] - since, if_faultless)), is_least=True)
    if standing.certificate and standing.certificate.labelled:
        return Estimate(by_hand)
    check = delivery.running_check
    if check and (among := drawable(project, delivery, check)).any():
        route = continued_route(project, delivery, target, check, among, check.sureness[among])
        repeats = len(to_ask_again(project))
        next_draws = delivery.open_draws(check) or least_draws(delivery, repeats)
        needs_luck = 0 < route.plan.hope < 1
        draws = max(if_faultless - check.draws_in_use if needs_luck else route.answers, next_draws)
        return Estimate(min(by_hand, draws) + repeats, is_least=needs_luck)
    return Estimate(if_faultless, is_least=True)
