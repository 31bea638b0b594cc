"""How far a project is from having a label for every image, at some target."""

from dataclasses import dataclass

import numpy as np

from cpal.labelling.ballots import error_rates, split_ballots, to_ask_again
from cpal.labelling.batches import changed_items
from cpal.labelling.certificates import Certificate, Target, best_certificate, bound_so_far
from cpal.labelling.checks import Delivery, Ints, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.routes import continued_route, drawable
from cpal.labelling.state import State


@dataclass(frozen=True)
class Standing:
    """That of one delivery."""

    delivery: Delivery
    certificate: Certificate | None
    """The best that meets the target, with today's classes."""
    unfinished: Ints
    """The unanswered items that it leaves without a label."""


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


@dataclass(frozen=True)
class Progress:
    target: Target
    deliveries: list[DeliveryProgress]
    is_done: bool
    answers_left: int | None
    """A rough estimate; None if there is no recent one."""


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
    return [*state.unanswered(state.calibration), *changed_items(project, state), *disputed, *split_ballots(project)]


def read_progress(project: Project, target: Target) -> Progress:
    state = State.of(project)
    found = standings(project, target)
    estimates = [_answers_left(project, standing, target) for standing in found if len(standing.unfinished)]
    known = [estimate for estimate in estimates if estimate is not None]
    open_questions = len(state.waiting(state.open_batch)) if state.open_batch else 0
    is_done = not estimates and not loose_ends(project)
    answers_left = max(round(sum(known)) + len(loose_ends(project)), open_questions, 1)
    return Progress(
        target=target,
        deliveries=[_of_delivery(state, standing, target) for standing in found if standing.delivery.files.any()],
        is_done=is_done,
        answers_left=answers_left if len(known) == len(estimates) and not is_done else None,
    )


def _of_delivery(state: State, standing: Standing, target: Target) -> DeliveryProgress:
    delivery = standing.delivery
    shown = standing.certificate
    check = delivery.running_check
    if not (shown and shown.labelled) and check and check.draws_in_use:
        shown = bound_so_far(delivery, check, target)
    needs_new_check = delivery.checks and len(standing.unfinished)
    new_classes = delivery.checks[-1].new_classes if needs_new_check else []
    return DeliveryProgress(
        number=delivery.number,
        files=int(delivery.files.sum()),
        certified=standing.certificate.labelled if standing.certificate else 0,
        unfinished=len(standing.unfinished),
        bound=Bound(shown.errors, shown.denominator)
        if shown and shown.labelled and shown.denominator and shown.errors is not None
        else None,
        new_classes=[state.classes.names[class_id] for class_id in new_classes],
    )


def save_forecast(project: Project, delivery: Delivery, target: Target, answers: float | None, batch_size: int) -> None:
    """Keep what only a model can tell, for a status, which trains none. A running check needs no forecast."""
    forecast = {
        "for": [delivery.number, target.max_error, target.overall],
        "answered": len(State.of(project).answers),
        "answers": answers,
        "lasts": 2 * batch_size,
    }
    project.set(forecast=None if answers is None else forecast)


def _answers_left(project: Project, standing: Standing, target: Target) -> float | None:
    delivery = standing.delivery
    by_hand = len(standing.unfinished)
    forecast = project.setting("forecast")
    if forecast and forecast["for"] == [delivery.number, target.max_error, target.overall]:
        since = len(State.of(project).answers) - forecast["answered"]
        if since <= forecast["lasts"]:
            return min(by_hand, max(forecast["answers"] - since, 1))
    if standing.certificate and standing.certificate.labelled:
        return by_hand
    check = delivery.running_check
    if check and (among := drawable(project, delivery, check)).any():
        chances = error_rates(project).at(check.sureness[among])
        return continued_route(delivery, target, check, among, chances).answers + len(to_ask_again(project))
    return None
